from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from backlist import Client
from backlist.v1.types_pb2 import Source
from backlist_cli.processes import running
from support import SESSION


def test_one_trace_spans_both_services(store, monkeypatch):
    spans = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(
                span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans
            )
            return trace_service_pb2.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    where = (
        "--store",
        store.location,
        "--models=srgnn",
        f"--otlp-endpoint=http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}",
    )
    collector.start()
    try:
        with (
            running("encoder", *where) as encoder,
            running("ranker", *where, "--encoder", encoder.address) as ranker,
            Client(ranker.address) as client,
        ):
            assert client.recommend("srgnn", session=SESSION).source == Source.MODEL
    finally:
        collector.stop(1).wait()
    # The ranker's probes of the encoder have traces of their own.
    [trace] = [span.trace_id for span in spans if span.name.endswith("/Recommend")]
    ours = [span for span in spans if span.trace_id == trace]
    assert sorted(span.name.rpartition("/")[2] for span in ours) == ["EncodePacked", "EncodePacked", "Recommend"]
