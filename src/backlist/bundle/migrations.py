"""Brings the manifest of an earlier bundle format up to date as it is read. Stored files never change."""

from typing import Any

from backlist.limits import DEFAULT_COUNT, MAX_COUNT
from backlist.bundle.manifest import EXCLUDE_SEEN


def from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has each mode's x for three list lengths, at the default pool. The nearest served every request."""
    mode_xs = {}
    for scoring, by_length in manifest["calibration"].items():
        by_count = {}
        for count in (*range(1, DEFAULT_COUNT + 1), MAX_COUNT):
            nearest = min(by_length, key=lambda length: abs(int(length) - count))
            pool = max(manifest["ranking"]["pool"], 3 * max(count, DEFAULT_COUNT) // 2)
            by_count[count] = {pool: {mode: point["x"] for mode, point in by_length[nearest].items()}}
        mode_xs[scoring] = dict.fromkeys(EXCLUDE_SEEN, by_count)
    return {**manifest, "mode_xs": mode_xs}
