# From the repository's root:
#   docker build -f deploy/Dockerfile --target serving -t backlist-serving .
# The other targets are serving-gpu, trainer and trainer-gpu.

FROM python:3.14-slim AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel . && cp constraints.txt deploy/compile_kernels.py /wheel

FROM python:3.14-slim AS base
RUN useradd --uid 10001 --create-home backlist && install -d -o backlist /store
ENV BACKLIST_KERNELS=/opt/kernels MPLCONFIGDIR=/tmp/matplotlib PYTHONUNBUFFERED=1
COPY --from=wheel /wheel /wheel
ENTRYPOINT ["backlist"]

FROM base AS trainer
# torch's CPU build first, which saves several gigabytes. The constraints pin its version.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir -c /wheel/constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[cpu]"
# Only training gives the models for which numba's kernels are compiled, so the other images copy them from here.
RUN python /wheel/compile_kernels.py && chmod -R a+rX /opt/kernels
USER 10001

FROM base AS trainer-gpu
RUN pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[gpu]"
COPY --from=trainer /opt/kernels /opt/kernels
USER 10001

FROM base AS serving-gpu
RUN pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[serve-gpu,otel]"
COPY --from=trainer /opt/kernels /opt/kernels
USER 10001

FROM base AS serving
RUN pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[serve,otel]"
COPY --from=trainer /opt/kernels /opt/kernels
USER 10001
CMD ["serve"]
