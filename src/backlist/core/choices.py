"""The named choices of a request, which the settings and the manifest use too."""

from typing import Literal, get_args

Scoring = Literal["novelty", "personalized", "long_tail"]
Mode = Literal["accurate", "balanced", "novel"]
ExcludeSeen = Literal["none", "last", "all"]
# The kind of subject that a model is trained for.
Audience = Literal["sessions", "users"]

SCORINGS: tuple[Scoring, ...] = get_args(Scoring)
MODES: tuple[Mode, ...] = get_args(Mode)
EXCLUDE_SEEN: tuple[ExcludeSeen, ...] = get_args(ExcludeSeen)
# The scoring that searches the whole catalogue at a request's x. The others rerank the most relevant items.
SEARCHING: Scoring = "long_tail"
