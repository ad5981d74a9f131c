"""Does the work of `backlist recommend`, which sends the same requests to a store or to a server."""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf import json_format

from backlist import limits
from backlist.client import Client
from backlist.client.requests import recommend_request
from backlist.errors import BacklistError, InputError, NotFoundError, VersionNotLoadedError
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Novelty, Reason, Source
from backlist_cli.output import display

if TYPE_CHECKING:
    from backlist_local.client import LocalClient

# As many as fit a batch at the largest count.
_BATCH = limits.MAX_BATCH_ITEMS // limits.MAX_COUNT
# A value takes two bytes at least, so a batch of this size is within every limit on a call.
_BATCH_BYTES = 2 * limits.MAX_REQUEST_MESSAGES


def connect(store: str, target: str | None, credentials: dict[str, Any]) -> Client | LocalClient:
    """Returns a client of the server at `target` if there is one, or else of the store."""
    if target:
        return Client(target, timeout=60, connections=1, **credentials)
    from backlist_local.client import LocalClient  # A plain install can still ask a server.

    return LocalClient(store)


def split_ids(text: str | None) -> list[str]:
    """Splits a list of ids at its commas, by CSV's rules of quoting."""
    return next(csv.reader([text or ""], skipinitialspace=True))


def answer_one(client: Client | LocalClient, model: str, fields: dict[str, Any], as_json: bool) -> None:
    """Prints one subject's list, as a table or as JSON."""
    response = client.recommend(model, **fields, names=None if as_json else True)  # type: ignore[arg-type]
    if as_json:
        print(_json(response))
        return
    rated = any(item.HasField("predicted_rating") for item in response.items)
    rows = [
        [
            item.id,
            *(
                f"{number:.4g}"
                for number in (item.score, item.relevance, item.novelty, item.predicted_rating)[: 3 + rated]
            ),
        ]
        for item in response.items
    ]
    header = ["Item", "Score", "Relevance", "Novelty", "Rating"][: 4 + rated]
    texts = {
        "Name": [item.name for item in response.items],
        "Reasons": [", ".join(map(_reason, item.reasons)) for item in response.items],
    }
    for title, cells in texts.items():
        if any(cells):
            header, rows = [*header, title], [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    display.table(header, rows)
    scoring, source = Novelty.Scoring.Name(response.scoring), Source.Name(response.source)
    display.remark(f"{model}/{response.model_version}, source {source}, {scoring} scoring at x = {response.x:g}")
    if response.unknown_item_ids:
        display.remark(f"Skipped unknown items: {', '.join(response.unknown_item_ids)}")


def answer_lines(client: Client | LocalClient, path: Path, model: str, fields: dict[str, Any]) -> None:
    """Prints a JSON response for each line of a file of requests. `fields` fill in what a line leaves out."""
    batch: list[tuple[int, pb.RecommendRequest]] = []
    size = 0
    for number, request in _requests(path, recommend_request(model, **fields)):
        if size + request.ByteSize() > _BATCH_BYTES and batch:
            _answer(client, batch, path)
            batch, size = [], 0
        batch.append((number, request))
        size += request.ByteSize()
        if len(batch) == _BATCH:
            _answer(client, batch, path)
            batch, size = [], 0
    _answer(client, batch, path)


def _reason(reason: Reason) -> str:
    if reason.kind == Reason.OWN_ITEM:
        return f"because of {reason.item_name or reason.item_id}"
    return Reason.Kind.Name(reason.kind).lower()


def _requests(path: Path, defaults: pb.RecommendRequest) -> Iterator[tuple[int, pb.RecommendRequest]]:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                request = pb.RecommendRequest()
                request.CopyFrom(defaults)
                try:
                    request.MergeFrom(json_format.Parse(line.decode("utf-8-sig"), pb.RecommendRequest()))
                except (json_format.ParseError, UnicodeError) as error:
                    raise InputError(f"{path}, line {number}: {str(error).splitlines()[0]}") from error
                yield number, request


def _answer(client: Client | LocalClient, batch: list[tuple[int, pb.RecommendRequest]], path: Path) -> None:
    try:
        responses = client.batch_recommend(request for _, request in batch)
    except (InputError, NotFoundError, VersionNotLoadedError) as error:
        if len(batch) == 1:
            raise BacklistError(f"{path}, line {batch[0][0]}: {str(error).removeprefix('requests[0]: ')}") from error
        # One by one, to print every answer up to the bad line and to name that line.
        for entry in batch:
            _answer(client, [entry], path)
        return
    sys.stdout.writelines(_json(response) + "\n" for response in responses)


def _json(response: pb.RecommendResponse) -> str:
    response.ClearField("request_id")  # So that a store and its server print the same.
    return json_format.MessageToJson(response, indent=None, always_print_fields_with_no_presence=True)
