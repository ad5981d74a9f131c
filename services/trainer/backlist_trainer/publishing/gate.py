"""The release gate: judges a candidate version as the stable one's callers would meet it.

Each check yields its objections in words. Differences that chance could explain pass, so that ordinary nights do.
"""

import math
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Array, Ints, Ragged
from backlist.core.attributes import as_number
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist.errors import quoted
from backlist_trainer.dataset.events import DAY, EventLog
from backlist_trainer.evaluation.replay import Replay
from backlist_trainer.evaluation.statistics import Z_95, standard_error

HELD = "a rollback holds the label until `backlist models release`"

# A lead, a hit rate or a count has collapsed when it is under this share of what it is compared with.
_COLLAPSE = 0.5
# A model that has trained on the events that it is tested on should do no worse than one that has not.
_FLATTERED = 0.85
# A model that finds under this share of what another does has not merely aged.
_BLIND = 0.25
_KNOWN_SHARE = 0.75
_REPETITION = 1.5
# An update may retire this share of the items, and of their recent events.
_RETIRED = 0.2


def objections(new: Bundle, validated: Bundle, stable: Bundle | None, replay: Replay) -> list[str]:
    """Says why `new` should not take traffic. `validated` is its fit without the events of `replay`.

    `stable` is None for a model's first version.
    """
    found = [*_against_bestsellers(new, stable), *_refit(new, validated, replay)]
    if stable is None:
        return found
    if lost := list(_lost_abilities(new, stable)):
        return found + lost  # The other checks compare like with like.
    overlap = _overlap(replay.log, stable)
    found += [*_age(new, stable), *_size(new, stable), *_ids(new, stable, overlap), *_attributes(new, stable)]
    # Each of those faults would also fail the replay, whose words would only repeat it less clearly.
    return found or [*_histories(new, stable, overlap), *_replayed(new, validated, stable, replay)]


def update_objections(new: Bundle, parent: Bundle) -> list[str]:
    """Says why an update should not take traffic. Little changes between two of them, so it is stricter."""
    rows, before = new.catalogue.rows_of(parent.catalogue.ids), parent.catalogue
    retired = ((rows == UNKNOWN) | ~new.catalogue.live[rows])[before.live]
    found = list(_attributes(new, parent))
    if max(retired.mean(), share := np.average(retired, weights=before.recent_popularity[before.live])) > _RETIRED:
        found.append(
            f"it retires {retired.sum():,} of {len(retired):,} items, which had {share:.0%} of the recent events: "
            "is the item file cut off?"
        )
    return found


def _against_bestsellers(new: Bundle, stable: Bundle | None) -> Iterator[str]:
    lead = new.manifest.measured.lead_over_popularity
    if lead.mean + Z_95 * lead.error < 0 or (stable is None and lead.mean <= Z_95 * lead.error):
        yield f"it is no better than showing the bestsellers: {100 * lead.mean:+.1f} points of hit rate"
    # The score of a version that trained on repeated events is no standard.
    if stable is not None and _repetition(stable) < _REPETITION * _repetition(new):
        before = stable.manifest.measured.lead_over_popularity
        if lead.mean + Z_95 * math.hypot(lead.error, _COLLAPSE * before.error) < _COLLAPSE * before.mean:
            yield (f"its lead over the bestsellers fell from {100 * before.mean:.1f} to {100 * lead.mean:.1f} points")


def _refit(new: Bundle, validated: Bundle, replay: Replay) -> Iterator[str]:
    """The manifest's figures are those of the validated model. The one that would serve was fitted afresh."""
    if new is not validated:
        replay = replay.sample()
        after, before = replay.hits(new), replay.hits(validated)
        if _falls_short(after, before, _FLATTERED, replay.groups):
            yield (
                f"the fit on all events went wrong: it finds {after.mean():.1%} of the held-out events, "
                f"where the fit without them finds {before.mean():.1%}"
            )


def _lost_abilities(new: Bundle, stable: Bundle) -> Iterator[str]:
    abilities: dict[str, Callable[[Bundle], bool]] = {
        "would give every user_id the fallback": lambda bundle: bool(bundle.users),
        "would ignore the order of a session": lambda bundle: bundle.audience == "sessions",
        "predicts no ratings": lambda bundle: bundle.ratings is not None,
        "would ignore users' attributes": lambda bundle: bool(bundle.clusters and bundle.clusters.attribute_columns),
    }
    method, before = new.manifest.method, stable.manifest.method
    advice = "is --users or the user column missing?" if method == before else f"pass --method {before}, not {method}"
    if lost := [loss for loss, has in abilities.items() if has(stable) and not has(new)]:
        yield f"unlike the stable version it {' and '.join(lost)} ({advice})"


def _overlap(log: EventLog, stable: Bundle) -> float:
    """Returns the share of the stable version's events that this log should still hold, as its window moves on."""
    end = stable.manifest.latest_event_time
    if end is None or log.times is None:
        return _COLLAPSE / _KNOWN_SHARE
    # Even logs of different days share a few ids.
    return float(np.clip(np.count_nonzero(log.times <= end) / stable.manifest.data.events, 0.02, 1))


def _age(new: Bundle, stable: Bundle) -> Iterator[str]:
    end, before = new.manifest.latest_event_time, stable.manifest.latest_event_time
    if end is not None and before is not None and end < before - DAY:
        dates = [f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}" for time in (end, before)]
        yield f"its data is older: it ends on {dates[0]}, and the stable version's on {dates[1]}"


def _size(new: Bundle, stable: Bundle) -> Iterator[str]:
    """Events count once for each subject and item, so that a log with repeated rows is no larger."""
    for name, now, then in (
        ("distinct events", int(new.catalogue.reach.sum()), int(stable.catalogue.reach.sum())),
        ("items", new.manifest.data.items, stable.manifest.data.items),
    ):
        if now < _COLLAPSE * then:
            yield f"it has {now:,} {name}, where the stable version has {then:,}"
    if _repetition(new) > _REPETITION * _repetition(stable):
        yield (
            f"its log seems to repeat its rows: each distinct event comes {_repetition(new):.1f} times, "
            f"against {_repetition(stable):.1f} in the stable version's"
        )


def _repetition(bundle: Bundle) -> float:
    return float(bundle.catalogue.clicks.sum() / bundle.catalogue.reach.sum())


def _ids(new: Bundle, stable: Bundle, overlap: float) -> Iterator[str]:
    """Items weigh by their recent popularity, as they do in requests."""
    rows = new.catalogue.rows_of(stable.catalogue.ids)
    weights = stable.catalogue.recent_popularity * stable.catalogue.live
    known = float(np.average(rows != UNKNOWN, weights=weights))
    if known < _KNOWN_SHARE * overlap:
        lost = stable.catalogue.ids[int(np.argmax(weights * (rows == UNKNOWN)))]
        yield f"it knows only {known:.0%} of the stable version's items, and not {quoted(lost)}"
    elif (retired := float(np.average((rows != UNKNOWN) & ~new.catalogue.live[rows], weights=weights))) > _COLLAPSE:
        yield f"it retires items that had {retired:.0%} of the recent events: is the item file cut off?"
    if user_ids := stable.users.ids:
        is_known = new.users.rows_of(user_ids) != UNKNOWN
        if is_known.mean() < _KNOWN_SHARE * overlap:
            lost = user_ids[int(np.flatnonzero(~is_known)[-1])]
            yield f"it knows only {is_known.mean():.0%} of the stable version's users, and not {quoted(lost)}"


def _attributes(new: Bundle, stable: Bundle) -> Iterator[str]:
    """Callers' filters name attributes and their values."""
    now, before = (bundle.catalogue.attributes for bundle in (new, stable))
    if lost := [name for name in before if name not in now]:
        yield f"filters would fail, since it lacks the item attributes {', '.join(map(quoted, lost))}"
    for name in (name for name in before if name in now):
        sizes = {value: len(rows) for value, rows in before[name].items()}
        gone = [value for value in sizes if value not in now[name]]
        if sum(map(sizes.__getitem__, gone)) > _COLLAPSE * sum(sizes.values()):
            # Prices and dates change from night to night. Words do not, and numbers stay numbers.
            were_words = not any(letter.isdigit() for value in gone for letter in value)
            if were_words or (_has_numbers(before[name]) and not _has_numbers(now[name])):
                example = quoted(max(gone, key=sizes.__getitem__))
                yield f"filters would miss, since the item attribute {quoted(name)} no longer has values like {example}"


def _has_numbers(values: dict[str, list[int]]) -> bool:
    return not all(math.isnan(as_number(value)) for value in values)


def _histories(new: Bundle, stable: Bundle, overlap: float) -> Iterator[str]:
    """A user whom both versions know should still have the item that was their latest."""
    rows = new.users.rows_of(stable.users.ids)
    shared = np.flatnonzero(rows != UNKNOWN)
    latest = stable.histories.seen(Subjects.of_users(shared))[1]
    if (latest != UNKNOWN).any():
        items = Ragged.of_known(latest)
        items.values = new.catalogue.rows_of(stable.catalogue.ids)[items.values]
        kept = items.found_in(new.histories.seen(Subjects.of_users(rows[shared]))[0]).mean()
        # Of logs that hardly overlap, no history need carry over.
        if overlap > _BLIND and kept < _KNOWN_SHARE * overlap:
            yield (
                f"only {kept:.0%} of the users still have the latest item that the stable version knows for them: "
                "the ids or the columns are mixed up, or the export is older"
            )


def _replayed(new: Bundle, validated: Bundle, stable: Bundle, replay: Replay) -> Iterator[str]:
    lead = stable.manifest.measured.lead_over_popularity
    # That the stable version has trained on some of these events only helps it to understand them.
    if lead.mean > Z_95 * lead.error:
        known = replay.known_to(stable).sample()
        theirs, ours = known.personal_hits(stable), known.personal_hits(validated)
        if _falls_short(theirs, ours, _BLIND, known.groups):
            yield (
                f"its item ids seem to mean other items: the stable version predicts {max(theirs.mean(), 0):.1%} "
                f"of this log's events beyond chance, and the new one {ours.mean():.1%}"
            )
    # The validated model lacks the latest events, which the stable one has. The refitted one has seen the answers.
    fresh = replay.unseen_by(stable).sample()
    theirs = fresh.hits(stable)
    checks = [(validated, _COLLAPSE)] + [(new, _FLATTERED)] * (new is not validated)
    for bundle, share in checks:
        if _falls_short(ours := fresh.hits(bundle), theirs, share, fresh.groups):
            yield (
                f"it finds {ours.mean():.1%} of {len(ours):,} events that came after the stable version, "
                f"which finds {theirs.mean():.1%}"
            )
            return


def _falls_short(hits: Array, others: Array, share: float, groups: Ints) -> bool:
    """Says whether, on the same events, `hits` are under this share of `others` beyond chance."""
    if len(np.unique(groups)) < 20:  # Too few subjects for a standard error to mean anything.
        return False
    gaps = hits - share * others
    return bool(gaps.mean() + Z_95 * standard_error(gaps, groups) < 0)
