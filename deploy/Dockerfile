# From the repository's root:
#   docker build -f deploy/Dockerfile --target serving -t backlist-serving .
# The other targets are serving-gpu, trainer and trainer-gpu.

FROM python:3.14-slim AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel . && cp constraints.txt /wheel

FROM python:3.14-slim AS base
RUN useradd --uid 10001 --create-home backlist && install -d -o backlist /store
# The root file system may be read-only, so compiled loops are kept in /tmp.
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib PYTHONUNBUFFERED=1
ENTRYPOINT ["backlist"]

FROM base AS trainer
# torch's CPU build first, which saves several gigabytes. The constraints pin its version.
# hadolint ignore=DL3013
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir -c /wheel/constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[cpu]"
USER 10001

FROM base AS trainer-gpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[gpu]"
USER 10001

FROM base AS serving-gpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[serve-gpu,otel]"
USER 10001

FROM base AS serving
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[serve,otel]"
USER 10001
CMD ["serve"]
