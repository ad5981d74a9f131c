import grpc

from backlist import recommend_request
from backlist.v1.encoder_pb2 import EncodePackedRequest
from backlist.v1.encoder_pb2_grpc import EncoderServiceStub


def test_a_packed_batch_that_no_ranker_would_send_is_refused(server, client):
    subjects = [recommend_request("pnw", session=[f"B{item:04}" for item in range(1000)]).subject] * 600
    request = EncodePackedRequest(model="pnw", version=client.recommend("pnw").model_version, subjects=subjects)
    with grpc.insecure_channel(server.address) as channel:
        call = EncoderServiceStub(channel).EncodePacked.future(request, timeout=200)
        assert "too many events" in call.details()
