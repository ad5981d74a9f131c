"""How a long job tells its caller where it is."""

from collections.abc import Callable

# Takes the stage, the share of it that is done (None if unknown), and a remark.
Progress = Callable[[str, float | None, str], None]


def silent(stage: str, done: float | None, remark: str) -> None:
    return
