"""Exports OpenTelemetry traces of a server's calls."""

from backlist.errors import InputError


def send_traces(endpoint: str, service: str) -> None:
    """Sends spans to an OTLP collector. Only servers and channels that are made afterwards are traced."""
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.instrumentation.grpc import GrpcAioInstrumentorServer, GrpcInstrumentorClient
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError as error:
        raise InputError("--otlp-endpoint needs the extra backlist[otel]") from error
    provider = TracerProvider(resource=Resource.create({"service.name": f"backlist-{service}"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    trace.set_tracer_provider(provider)
    GrpcAioInstrumentorServer().instrument()
    GrpcInstrumentorClient().instrument()
