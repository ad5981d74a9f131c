"""Converts between the API's queries, which hold ids, and batches of arrays, which hold a bundle's rows."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from backlist import limits
from backlist.bundle import Bundle
from backlist.core.arrays import Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Embeddings, Queries, Source
from backlist.errors import InputError
from backlist.v1 import ranker_pb2
from backlist.v1 import types_pb2 as pb

# Far above any trained value, and low enough that no inner product overflows.
_LARGEST_NUMBER = 1e12

UnknownIds = list[list[str]]  # For each subject, its item ids that the catalogue does not have.
ListRequest = ranker_pb2.RecommendRequest | ranker_pb2.RankRequest | ranker_pb2.SimilarItemsRequest
ListResponse = ranker_pb2.RecommendResponse | ranker_pb2.RankResponse | ranker_pb2.SimilarItemsResponse


def write_queries(bundle: Bundle, queries: Queries, unknown: UnknownIds, messages: Sequence[pb.Query]) -> None:
    """Fills a `Query` message for each query."""
    ids, embeddings = bundle.catalogue.ids, queries.embeddings
    boosts = iter(embeddings.boosts.tolist())
    for row, message in enumerate(messages):
        message.vector.extend(embeddings.vectors[row].tolist())
        message.model_version = bundle.version
        message.novelty_profile.mean, message.novelty_profile.spread = queries.profiles[row].tolist()
        message.seen_item_ids.extend([ids[item] for item in queries.seen[row].tolist()])
        message.disliked_item_ids.extend([ids[item] for item in queries.disliked[row].tolist()])
        message.low_rated_item_ids.extend([ids[item] for item in queries.low_rated[row].tolist()])
        message.unknown_item_ids.extend(unknown[row])
        message.source = cast(pb.Source.ValueType, int(embeddings.sources[row]))
        message.rescorer_state = embeddings.state[row].tobytes()
        message.last_item_unknown = bool(message.seen_item_ids) and int(queries.last[row]) == UNKNOWN
        message.session_length = int(queries.session_lengths[row])
        if (user := int(queries.users[row])) != UNKNOWN:
            message.user_id = bundle.users.ids[user]
        for item in embeddings.boosted[row].tolist():
            message.boosts[ids[item]] = next(boosts)


def read_queries(bundle: Bundle, messages: Sequence[pb.Query]) -> tuple[Queries, UnknownIds]:
    """Reverses `write_queries`, and raises InputError for a query that no encoder could have made."""
    rows, ranking = bundle.catalogue.rows, bundle.manifest.ranking
    for message in messages:
        _check_shape(bundle, message)
    seen = [[row for row in map(rows.get, message.seen_item_ids[:]) if row is not None] for message in messages]
    disliked, low_rated = (
        Ragged.of([[rows[item_id] for item_id in ids if item_id in rows] for ids in own])
        for own in zip(*((message.disliked_item_ids, message.low_rated_item_ids) for message in messages), strict=True)
    )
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
    users = bundle.users.rows_of([message.user_id for message in messages])
    sessions = np.array(
        [min(message.session_length, len(items)) for items, message in zip(seen, messages, strict=True)]
    )
    queries = Queries(
        embeddings, Ragged.of(seen), np.array(last, np.int64), disliked, profiles, low_rated, users, sessions
    )
    return queries, [message.unknown_item_ids[:] for message in messages]


def _check_shape(bundle: Bundle, query: pb.Query) -> None:
    dimensions = bundle.dimensions
    if len(query.vector) != dimensions:
        raise InputError(f"the query's vector has {len(query.vector)} numbers, and this model's have {dimensions}")
    if len(query.rescorer_state) != 4 * bundle.state_width:
        raise InputError("the query's rescorer_state is not as the encoder gave it")
    if not 0 <= query.source <= Source.FALLBACK:
        raise InputError(f"{query.source} is no source")
    limits.check_size("boosts", len(query.boosts), limits.MAX_SUBJECT_EVENTS)
