"""`backlist.v1.EncoderService`."""

import asyncio
from collections.abc import Callable, Sequence

from backlist import limits
from backlist.errors import InputError
from backlist.packing import pack_queries
from backlist.serving.batching import MAX_JOINED, Batcher, Result
from backlist.serving.calls import Handler
from backlist.v1 import encoder_pb2 as pb
from backlist.v1.types_pb2 import Subject
from backlist.wire import check_subject, positions_by_key, write_queries
from backlist_encoder.encoder import Encoder

_Job = tuple[Encoder, Subject]


class EncoderService:
    descriptor = pb.DESCRIPTOR.services_by_name["EncoderService"]

    def __init__(self, find: Callable[[str, str, str], Encoder]) -> None:
        """`find` takes a request's model, version and label."""
        self._find = find
        self._batcher: Batcher[_Job, pb.EncodeResponse] = Batcher("encoder", lambda jobs: _encode(jobs).responses)

    def handlers(self) -> dict[str, Handler]:
        return {"Encode": self._encode, "BatchEncode": self._batch_encode, "EncodePacked": self._encode_packed}

    async def _encode(self, request: pb.EncodeRequest, deadline: float) -> pb.EncodeResponse:
        return await self._batcher.submit(self._job(request))

    async def _batch_encode(self, request: pb.BatchEncodeRequest, deadline: float) -> pb.BatchEncodeResponse:
        limits.check_size("requests in a batch", len(request.requests), limits.MAX_BATCH)
        jobs = [self._job(one) for one in request.requests]
        return await _unless_long(len(jobs), lambda: _encode(jobs))

    async def _encode_packed(self, request: pb.EncodePackedRequest, deadline: float) -> pb.EncodePackedResponse:
        subjects = request.subjects[:]
        if not subjects or not request.version:
            raise InputError("the request needs a version and at least one subject")
        limits.check_size("subjects in a batch", len(subjects), limits.MAX_BATCH)
        encoder = self._find(request.model, request.version, "")
        for subject in subjects:
            check_subject(subject)
        return await _unless_long(len(subjects), lambda: pack_queries(*encoder.encode_messages(subjects)))

    def _job(self, request: pb.EncodeRequest) -> _Job:
        check_subject(request.subject)
        return self._find(request.model, request.version, request.label), request.subject


async def _unless_long(subjects: int, work: Callable[[], Result]) -> Result:
    """Works on the event loop, unless that would hold up the other calls."""
    return work() if subjects <= MAX_JOINED else await asyncio.to_thread(work)


def _encode(jobs: Sequence[_Job]) -> pb.BatchEncodeResponse:
    batch = pb.BatchEncodeResponse()
    messages = [batch.responses.add().query for _ in jobs]
    for encoder, positions in positions_by_key(encoder for encoder, _ in jobs).items():
        queries, unknown = encoder.encode_messages([jobs[position][1] for position in positions])
        write_queries(encoder.bundle, queries, unknown, [messages[position] for position in positions])
    return batch
