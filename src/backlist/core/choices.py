"""The named choices of a request, which the settings and the manifest use too."""

from typing import Literal, get_args

Scoring = Literal["novelty", "personalized", "long_tail"]
Mode = Literal["accurate", "balanced", "novel"]
ExcludeSeen = Literal["none", "last", "all"]
# What a method learns to predict: a session's next click, or a user's other items.
Audience = Literal["sessions", "users"]
# What a request says of its subject: only the current visit, only earlier events, or both.
Kind = Literal["session", "user", "both"]

KINDS: tuple[Kind, ...] = get_args(Kind)
SCORINGS: tuple[Scoring, ...] = get_args(Scoring)
MODES: tuple[Mode, ...] = get_args(Mode)
EXCLUDE_SEEN: tuple[ExcludeSeen, ...] = get_args(ExcludeSeen)
# The scoring that searches the whole catalogue at a request's x. The others rerank the most relevant items.
SEARCHING: Scoring = "long_tail"

# The figures by which an experiment can be judged.
Goal = Literal["click_rate", "conversion", "purchases"]
