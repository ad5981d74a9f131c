"""Makes validation cases for each kind of subject that a model with users answers."""

from dataclasses import replace

import numpy as np

from backlist.bundle import Bundle
from backlist.core.choices import Kind
from backlist.core.queries import Subjects
from backlist_trainer.dataset.cases import Cases, Clicks, Numbering
from backlist_trainer.dataset.events import EventLog
from backlist_trainer.dataset.feedback import rated_below

# With fewer targets, a kind's own figures would say less than those of all the cases.
FEWEST_TARGETS = 200
_MOST_CASES, _MOST_TARGETS = 20_000, 30_000
# Where a log has no sessions, up to this many of a user's latest items stand in for a stranger's session.
_STAND_IN_CLICKS = 5


def cases_by_kind(bundle: Bundle, held_out: EventLog, usual: Cases) -> dict[Kind, Cases]:
    """Returns the cases of each kind that has enough, in the bundle's numbering.

    `usual` has the model's own cases, which for a user method are those of the kind "user".
    """
    if not bundle.users:
        return {}
    held_out, numbering = (
        held_out.take(~rated_below(held_out, bundle.manifest.dislikes_below)),
        Numbering.of(held_out, bundle),
    )
    clicks = Clicks.of(held_out, numbering.known_users)
    later = numbering.cases(clicks.where(clicks.events > clicks.starts).sample(_MOST_CASES).cases())
    later = later.take(np.flatnonzero(later.subjects.session.lengths))
    pasts = bundle.histories.trained_lengths(later.subjects.users) + later.subjects.history.lengths
    kinds: dict[Kind, Cases] = {
        "session": replace(later, subjects=later.subjects.as_strangers()),
        "user": usual,
        "both": later.take(np.flatnonzero(pasts)),
    }
    if bundle.audience == "sessions":
        kinds["user"] = numbering.cases(clicks.visits().sample(_MOST_CASES, _MOST_TARGETS))
    elif len(later) < FEWEST_TARGETS:
        kinds["session"] = _stand_ins(bundle, usual.without_dislikes(bundle.manifest.dislikes_below))
    return {kind: cases for kind, cases in kinds.items() if len(cases.targets.values) >= FEWEST_TARGETS}


def _stand_ins(bundle: Bundle, cases: Cases) -> Cases:
    cases = cases.sample(_MOST_CASES, _MOST_TARGETS)
    lengths = np.random.default_rng(0).integers(_STAND_IN_CLICKS, size=len(cases)) + 1
    sessions = bundle.histories.seen(cases.subjects)[0].latest(lengths)
    return replace(cases, subjects=Subjects.of_sessions(sessions), ratings=None).take(np.flatnonzero(sessions.lengths))
