"""Presents a bundle of format 1 as one of format 2 while it is read. Stored files never change."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backlist.bundle.part import ReadFile
from backlist.core.arrays import Floats
from backlist.core.choices import EXCLUDE_SEEN
from backlist.core.novelty import tail_mask
from backlist.limits import DEFAULT_COUNT, MAX_COUNT

# Format 2's files that format 1 has under another name.
_RENAMED = {
    "catalogue.ids.json": "item_ids.json",
    "catalogue.names.json": "item_names.json",
    "catalogue.clicks.npy": "item_clicks.npy",
    "catalogue.reach.npy": "item_reach.npy",
    "catalogue.rarities.npy": "item_rarities.npy",
    "catalogue.recent_popularity.npy": "item_recent_popularity.npy",
    "users.ratings.npy": "seen_ratings.npy",
    "items.vectors.npy": "item_vectors.npy",
    "items.similarity_weights.npy": "similarity_weights.npy",
    "index.serialized.faiss": "index.faiss",
    "user_vectors.vectors.npy": "user_vectors.npy",
    "user_vectors.states.npy": "user_states.npy",
    "embedder.network.onnx": "encoder.onnx",
    "embedder.affine_map.npy": "fold_in_map.npy",
    "rescorer.network.onnx": "rescorer.onnx",
    "rescorer.item_features.npy": "item_features.npy",
    "ratings.vectors.npy": "item_rating_vectors.npy",
    "ratings.variances.npy": "item_rating_variances.npy",
    "ratings.unknown_item.npy": "unknown_item_rating_vector.npy",
    "ratings.prior_variances.npy": "prior_variances.npy",
    "graph_filter.item_scales.npy": "item_history_scales.npy",
    "graph_filter.direction_scales.npy": "history_scales.npy",
    "clusters.size_logs.npy": "cluster_size_logs.npy",
    "clusters.attribute_logs.npy": "attribute_cluster_logs.npy",
    "clusters.item_logs.npy": "item_cluster_logs.npy",
    "clusters.user_logs.npy": "user_cluster_logs.npy",
    "clusters.factor_priors.npy": "cluster_priors.npy",
    "baseline.items.npy": "baseline_neighbours.npy",
    "baseline.similarities.npy": "baseline_similarities.npy",
}


def manifest_from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Fills in each mode's x for every request. Format 1 has three list lengths, and the nearest served them all."""
    mode_xs = {}
    for scoring, by_length in manifest["calibration"].items():
        by_count = {}
        for count in (*range(1, DEFAULT_COUNT + 1), MAX_COUNT):
            nearest = min(by_length, key=lambda length: abs(int(length) - count))
            pool = max(manifest["ranking"]["pool"], 3 * max(count, DEFAULT_COUNT) // 2)
            by_count[count] = {pool: {mode: point["x"] for mode, point in by_length[nearest].items()}}
        mode_xs[scoring] = dict.fromkeys(EXCLUDE_SEEN, by_count)
    metrics = manifest["metrics"]
    notes = {name: metrics[name] for name in ("gamma", "least_weight_share") if name in metrics}
    return {**manifest, "mode_xs": mode_xs, "metrics": {**metrics, "notes": notes}}


def files_from_format_1(manifest: dict[str, Any], read: ReadFile) -> ReadFile:
    """Takes a reader of format 1's files, and returns a reader of format 2's."""
    stored, options, live = manifest["checksums"], manifest["encoder_options"], manifest["live_items"]
    has_users, query = "user_ids.json" in stored, options.get("query", ())

    def ratings() -> dict[str, Any]:
        lowest, highest = read("rating_range.npy").tolist()
        return {"lowest": lowest, "highest": highest, "noise": read("rating_noise.npy").item()}

    def rescorer() -> dict[str, Any]:
        own = (
            {"kind": "network"}
            if "rescorer.onnx" in stored
            else {"kind": "liking", "liked_from": read("liked_from.npy").item()}
        )
        return {**own, "depth": manifest["rescore_depth"]}

    def long_tail_novelty() -> Floats:
        """Format 1 has no exposure prices. Its novelty falls gently along the tail, and steeply at the tail's edge."""
        clicks = read("item_clicks.npy")
        novelty, clicks = np.ones(len(clicks), np.float32), clicks[:live]
        logs = 2.5 / (1 + (clicks / (clicks[tail_mask(clicks)].max() + 0.5)) ** 4) - 0.15 * np.log(clicks)
        novelty[:live] = np.exp(logs - logs.max())
        return novelty

    made: dict[str, Callable[[], Any]] = {
        **dict.fromkeys(("catalogue.json", "users.json", "items.json", "index.json", "baseline.json"), dict),
        # The live items come first, and the index holds just those.
        "catalogue.live.npy": lambda: np.arange(len(read("item_clicks.npy"))) < live,
        "index.rows.npy": lambda: np.arange(live),
        "long_tail.json": lambda: {"indexed": False},
        "long_tail.novelty.npy": long_tail_novelty,
        "catalogue.attributes.json": lambda: read("item_attributes.json") or {},
        "users.ids.json": lambda: read("user_ids.json") or [],
        "users.seen.npy": lambda: read("seen_items.npy") if has_users else np.empty(0, np.int32),
        "users.seen_offsets.npy": lambda: read("seen_offsets.npy") if has_users else np.zeros(1, np.int64),
        "user_vectors.json": lambda: {} if has_users else None,
        "embedder.json": lambda: {
            "separate_clusters": False,
            "with_sides": False,
            **options,
            "kind": manifest["encoder"],
            "with_factors": "rating" in query,
            "with_clusters": "clusters" in query,
        },
        "ratings.json": lambda: ratings() if "rating_range.npy" in stored else None,
        "rescorer.json": lambda: rescorer() if manifest["rescore_depth"] else None,
        "graph_filter.json": lambda: {"recency": options["recency"]} if "exposure" in query else None,
        "clusters.json": lambda: (
            {"attribute_columns": read("user_attributes.json")} if "cluster_size_logs.npy" in stored else None
        ),
    }
    return lambda name: made[name]() if name in made else read(_RENAMED.get(name, ""))
