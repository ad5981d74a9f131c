"""How a long job tells its caller where it is."""

from collections.abc import Callable

# Takes the stage, the share of it that is done (None if unknown), and a remark.
Progress = Callable[[str, float | None, str], None]
# Takes the number of epochs that are done, and the latest one's validation score.
OnEpoch = Callable[[int, float], None]


def silent(stage: str, done: float | None, remark: str) -> None:
    """Ignores a report of progress."""
