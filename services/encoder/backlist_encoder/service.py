"""Implements `backlist.v1.EncoderService`, for any transport."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

from backlist import limits
from backlist.core.ids import positions_by_key
from backlist.errors import InputError
from backlist.rpc import costs
from backlist.rpc.converters import write_queries
from backlist.rpc.tensors import pack_queries
from backlist.rpc.validation import check_subject
from backlist.serving.invoke import Handler
from backlist.serving.load.admission import Call
from backlist.serving.load.batching import MAX_JOINED, MAX_JOINED_BYTES, Batcher
from backlist.store.resolver import Servable, VersionResolver
from backlist.v1 import encoder_pb2 as pb
from backlist.v1.types_pb2 import Subject
from backlist_encoder.encoder import Encoder

# `EncodePacked` cannot answer in slices, so its work in one call is bounded. A ranker sends far less.
_MOST_PACKED_COST = 20 * costs.SLICE_COST


class _Job(NamedTuple):
    encoder: Encoder
    subject: Subject
    cost: int


class EncoderService[Loaded: Servable]:
    """Answers the encoder's calls. Light ones are batched on the event loop, and heavy ones run in slices."""

    descriptor = pb.DESCRIPTOR.services_by_name["EncoderService"]

    def __init__(self, models: VersionResolver[Loaded], encoder_of: Callable[[Loaded], Encoder]) -> None:
        self._models, self._encoder_of = models, encoder_of
        self._batcher: Batcher[_Job, pb.EncodeResponse] = Batcher("encoder", lambda jobs: _encode(jobs).responses)

    def handlers(self) -> dict[str, Handler]:
        """Returns each method's handler, by the method's name."""
        return {"Encode": self._encode, "BatchEncode": self._batch_encode, "EncodePacked": self._encode_packed}

    async def _encode(self, request: pb.EncodeRequest, call: Call) -> pb.EncodeResponse:
        job = self._job(request) if call.small else await call.compute(self._job, request)
        if call.stays_light(job.cost):
            return await self._batcher.submit(job)
        return (await call.compute(_encode, [job])).responses[0]

    async def _batch_encode(self, request: pb.BatchEncodeRequest, call: Call) -> pb.BatchEncodeResponse | bytes:
        limits.check_size("requests in a batch", len(request.requests), limits.MAX_BATCH)
        unchecked = map(self._job, request.requests)
        few = call.small and len(request.requests) <= MAX_JOINED
        jobs: list[_Job] = list(unchecked) if few else await call.compute(list, unchecked)
        if call.stays_light(sum(job.cost for job in jobs)):
            return _encode(jobs)

        async def parts() -> AsyncIterator[bytes]:
            for some in costs.slices(jobs, [job.cost for job in jobs]):
                yield await call.compute(lambda own: _encode(own).SerializeToString(), some)

        return await call.join(parts())

    async def _encode_packed(self, request: pb.EncodePackedRequest, call: Call) -> pb.EncodePackedResponse:
        limits.check_size("subjects in a batch", len(request.subjects), limits.MAX_BATCH)
        if not (subjects := request.subjects[:]):
            return pb.EncodePackedResponse()  # A ranker's probe.
        if not request.version:
            raise InputError("the request needs a version")
        encoder = self._encoder_of(self._models.resolve(request.model, request.version)[0])

        def check() -> int:
            return sum([costs.subject_cost(check_subject(subject)) for subject in subjects])

        def encode() -> pb.EncodePackedResponse:
            return pack_queries(*encoder.encode_messages(subjects))

        # Light calls that a ranker has joined stay light here.
        joined = len(subjects) <= MAX_JOINED and call.size <= MAX_JOINED_BYTES
        cost = check() if joined else await call.compute(check)
        trained = sum([costs.trained_items(encoder.bundle, subject) for subject in subjects])
        cost += trained // costs.IDS_PER_UNIT
        if joined and cost <= MAX_JOINED * costs.LIGHT_COST:
            return encode()
        if cost > _MOST_PACKED_COST and len(subjects) > 1:
            raise InputError("the subjects have too many events in all: send fewer in each call")
        call.reserve_cost(cost)
        return await call.compute(encode)

    def _job(self, request: pb.EncodeRequest) -> _Job:
        subject = request.subject
        events = check_subject(subject)
        route = self._models.route(request.model, request.version, request.label, request.placement, subject)
        encoder = self._encoder_of(route.versions[0])
        return _Job(encoder, subject, costs.subject_cost(events + costs.trained_items(encoder.bundle, subject)))


def _encode(jobs: Sequence[_Job]) -> pb.BatchEncodeResponse:
    batch = pb.BatchEncodeResponse()
    messages = [batch.responses.add().query for _ in jobs]
    for message, job in zip(messages, jobs, strict=True):
        message.visitor_id = job.subject.visitor_id or job.subject.user_id
    for encoder, positions in positions_by_key(job.encoder for job in jobs).items():
        queries, unknown = encoder.encode_messages([jobs[position].subject for position in positions])
        write_queries(encoder.bundle, queries, unknown, [messages[position] for position in positions])
    return batch
