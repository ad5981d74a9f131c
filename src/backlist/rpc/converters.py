"""Between the API's messages, which hold ids, and batches, which hold a bundle's rows."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar, cast

import numpy as np

from backlist import limits
from backlist.core.arrays import Ragged
from backlist.core.queries import UNKNOWN, Embeddings, Queries, Source, Subjects
from backlist.bundle import Bundle, rows_in
from backlist.errors import InputError
from backlist.v1 import types_pb2 as pb

# Far above any trained value, and low enough that no inner product overflows.
_LARGEST_NUMBER = 1e12

Key = TypeVar("Key", bound=Hashable)
UnknownIds = list[list[str]]


def positions_by_key(keys: Iterable[Key]) -> dict[Key, list[int]]:
    """Which requests of a batch can be worked on together."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return groups


def read_subjects(bundle: Bundle, messages: Sequence[pb.Subject]) -> tuple[Subjects, UnknownIds]:
    row_of = bundle.item_rows.get
    histories: list[list[int]] = []
    ratings: list[float] = []
    last: list[int] = []
    unknown: UnknownIds = []
    rated = any(subject.history for subject in messages)
    for subject in messages:
        ids = subject.session[:]
        if rated:
            events = subject.history[:]
            if all(event.HasField("time") for event in events):
                events.sort(key=lambda event: event.time)
            given = [event.rating if event.HasField("rating") else math.nan for event in events] + [math.nan] * len(ids)
            ids = [event.item_id for event in events] + ids
            ratings += [rating for rating, item_id in zip(given, ids, strict=True) if item_id in bundle.item_rows]
        rows = [row_of(item_id, UNKNOWN) for item_id in ids]
        last.append(rows[-1] if rows else UNKNOWN)
        if UNKNOWN in rows:
            unknown.append([item_id for item_id in dict.fromkeys(ids) if row_of(item_id) is None])
            rows = [row for row in rows if row != UNKNOWN]
        else:
            unknown.append([])
        histories.append(rows)
    subjects = Subjects(
        Ragged.of(histories),
        np.array(last, np.int64),
        rows_in([subject.user_id for subject in messages], bundle.user_rows),
        np.array(ratings, np.float32) if rated else None,
        [subject.attributes for subject in messages],
    )
    return subjects, unknown


def write_queries(bundle: Bundle, queries: Queries, unknown: UnknownIds, messages: Sequence[pb.Query]) -> None:
    ids, embeddings = bundle.item_ids, queries.embeddings
    boosts = iter(embeddings.boosts.tolist())
    for row, message in enumerate(messages):
        message.vector.extend(embeddings.vectors[row].tolist())
        message.model_version = bundle.version
        message.novelty_profile.mean, message.novelty_profile.spread = queries.profiles[row].tolist()
        message.seen_item_ids.extend([ids[item] for item in queries.seen[row].tolist()])
        message.disliked_item_ids.extend([ids[item] for item in queries.disliked[row].tolist()])
        message.unknown_item_ids.extend(unknown[row])
        message.source = cast(pb.Source.ValueType, int(embeddings.sources[row]))
        message.rescorer_state = embeddings.state[row].tobytes()
        message.last_item_unknown = bool(message.seen_item_ids) and int(queries.last[row]) == UNKNOWN
        for item in embeddings.boosted[row].tolist():
            message.boosts[ids[item]] = next(boosts)


def read_queries(bundle: Bundle, messages: Sequence[pb.Query]) -> tuple[Queries, UnknownIds]:
    rows, ranking = bundle.item_rows, bundle.manifest.ranking
    for message in messages:
        _check_shape(bundle, message)
    seen = [[row for row in map(rows.get, message.seen_item_ids[:]) if row is not None] for message in messages]
    disliked = [[rows[item_id] for item_id in message.disliked_item_ids if item_id in rows] for message in messages]
    last = [
        items[-1] if items and not message.last_item_unknown else UNKNOWN
        for items, message in zip(seen, messages, strict=True)
    ]
    boosts = [
        {rows[item_id]: boost for item_id, boost in message.boosts.items() if item_id in rows} for message in messages
    ]
    profiles = np.array(
        [
            (message.novelty_profile.mean, message.novelty_profile.spread)
            if message.HasField("novelty_profile")
            else (ranking.population_mean, ranking.population_spread)
            for message in messages
        ],
        np.float32,
    )
    embeddings = Embeddings(
        np.array([message.vector[:] for message in messages], np.float32),
        np.array([message.source or Source.MODEL for message in messages], np.int64),
        Ragged.of([list(row) for row in boosts]),
        np.array([boost for row in boosts for boost in row.values()], np.float32),
        np.array([np.frombuffer(message.rescorer_state, np.float32) for message in messages]),
    )
    numbers = np.concatenate(
        [embeddings.vectors.ravel(), embeddings.boosts, embeddings.state.ravel(), profiles.ravel()]
    )
    if not np.abs(numbers).max() <= _LARGEST_NUMBER:
        raise InputError("the query holds NaN, infinity or a number too large to be an encoder's")
    if profiles[:, 1].min() <= 0:
        raise InputError("a novelty profile's spread must be above 0")
    queries = Queries(embeddings, Ragged.of(seen), np.array(last, np.int64), Ragged.of(disliked), profiles)
    return queries, [message.unknown_item_ids[:] for message in messages]


def _check_shape(bundle: Bundle, query: pb.Query) -> None:
    dimensions = bundle.arrays["item_vectors"].shape[1]
    if len(query.vector) != dimensions:
        raise InputError(f"the query's vector has {len(query.vector)} numbers, and this model's have {dimensions}")
    if len(query.rescorer_state) != 4 * bundle.manifest.state_width:
        raise InputError("the query's rescorer_state is not as the encoder gave it")
    if not 0 <= query.source <= Source.FALLBACK:
        raise InputError(f"{query.source} is no source")
    limits.check_size("boosts", len(query.boosts), limits.MAX_SUBJECT_EVENTS)
