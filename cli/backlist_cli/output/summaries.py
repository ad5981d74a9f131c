"""Prints what the trainer found, as tables and sentences."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from backlist.bundle.metrics import RELEVANCE_ONLY, STALE_DAYS, KindFigures, Results
from backlist.core.choices import MODES, Kind
from backlist.errors import quoted
from backlist_cli.output.display import percent, remark, say, table
from backlist_trainer.readers.options import ReadReport

if TYPE_CHECKING:
    from backlist.bundle import Bundle
    from backlist_trainer.methods.choice import Choice
    from backlist_trainer.training.release import Release
    from backlist_trainer.updating.release import Update

_REACH = ("Tail hits", "Rarer half", "Shown 5+", "Gini")
_ASKED_BY = {"session": "a session alone", "user": "a user alone", "both": "a user and a session"}


def print_readings(readings: dict[str, ReadReport]) -> None:
    """Prints how each input file was read, to standard error. Any warnings come first."""
    for warning in (warning for reading in readings.values() for warning in reading.warnings):
        remark(f"warning: {warning}")
    for kind, reading in readings.items():
        roles = ", ".join(f"{role}={name}" for name, role in reading.columns.items() if role not in (None, "attribute"))
        remark(f"Read {reading.rows:,} rows of {kind} ({roles})")
        for line in _treatments(vars(reading)):
            remark(f"  {line}")


def print_choice(choice: Choice) -> None:
    """Prints which method `train` has chosen and why, to standard error."""
    remark(f"Training {choice.method.name}, because {choice.reason}. --method chooses another.")


def print_inspection(facts: dict[str, Any]) -> None:
    """Prints what `inspect` found in a log, and which methods suit it."""
    for warning in (
        one for own in (facts, facts.get("item_file"), facts.get("user_file")) if own for one in own["warnings"]
    ):
        say(f"warning: {warning}\n")
    _print_file(facts)
    say()
    say(", ".join(f"{facts[name]:,} {name}" for name in ("events", "items", "users", "sessions")))
    if span := facts["time_range"]:
        say(f"From {span['first']} to {span['last']}")
    tail = facts["tail"]
    say(
        f"The most popular fifth of the items has {tail['head_share_of_events']:.0%} of the events; "
        f"the median item has {tail['median_events']:g}. Items with a single event: {tail['items_with_one_event']:,}"
    )
    for kind in ("item", "user"):
        if own := facts.get(f"{kind}_file"):
            say()
            _print_file(own)
    say()
    table(["Method", "Suits this log?"], [[name, problem or "yes"] for name, problem in facts["objections"].items()])


def _print_file(reading: dict[str, Any]) -> None:
    for description in reading["files"]:
        say(description)
    table(["Column", "Role"], [[name, role or "not used"] for name, role in reading["columns"].items()])
    say(f"{reading['rows']:,} rows")
    for line in _treatments(reading):
        say(f"  {line}")


def _treatments(reading: dict[str, Any]) -> list[str]:
    types = ", ".join(f"{name} ({own['rows']:,}): {own['treatment']}" for name, own in reading["event_types"].items())
    return [
        *(f"dropped {rows:,}: {reason}" for reason, rows in reading["dropped"].items()),
        *[f"event types, which --event-type NAME=HOW overrides: {types}"] * bool(types),
        *reading["notes"],
    ]


def _reach(figures: dict[str, Any]) -> list[str]:
    """Returns the cells under `_REACH`. Tail share alone could be won by showing everyone the same few tail items."""
    shares = (figures[metric] for metric in ("tail_hit_rate", "rare_half_share", "well_shown_share"))
    return [*map(percent, shares), f"{figures['gini']:.3f}"]


def print_results(results: Results) -> None:
    """Prints the metrics of each mode and baseline."""
    count = results.count
    cases = f"{results.targets:,} events in {results.cases:,} cases"
    say(f"{cases}; {results.protocol}; exclude_seen={results.exclude_seen}")
    table(
        ["", "x", results.hit_rate_name, f"MRR@{count}", f"NDCG@{count}", "Tail share", "Coverage", *_REACH],
        [
            [
                "relevance only" if name == RELEVANCE_ONLY else name,
                "" if own.x is None else f"{own.x:g}",
                f"{percent(own.hit_rate)} ±{100 * own.hit_rate_margin:.2f}",
                *map(percent, (own.mrr, own.ndcg, own.tail_share, own.coverage)),
                *_reach(own.model_dump()),
            ]
            for name, own in results.results.items()
        ],
    )
    if results.results[RELEVANCE_ONLY].new_item_share is not None:
        _print_new_items(results)
    if errors := results.ratings:
        say(f"Ratings: MAE {errors.mae:.4f}, RMSE {errors.rmse:.4f}")


def _print_new_items(results: Results) -> None:
    say(f"{results.new_item_targets:,} of those events are on new items, which the model has had no event for")
    rows = [
        [name, *(percent(one or 0) for one in (own.new_item_share, own.new_item_hit_rate, own.known_item_hit_rate))]
        for name, own in results.results.items()
        if own.x is not None
    ]
    table(["", "New items' slots", "Hits on new items", "Hits on known items"], rows)


def _print_kinds(kinds: dict[Kind, KindFigures], count: int) -> None:
    rows = [
        [
            _ASKED_BY[kind],
            f"{figures.targets:,}",
            percent(figures.results[RELEVANCE_ONLY].hit_rate),
            *(f"{percent(figures.results[mode].hit_rate)} (x = {figures.results[mode].x:g})" for mode in MODES),
        ]
        for kind, figures in kinds.items()
    ]
    table(["Asked by", "Events", f"Found@{count}", *MODES], rows)


def print_release(release: Release, store: str) -> None:
    """Prints a new version's metrics and catalogue, and whether it took its label."""
    bundle = release.trained.bundle
    manifest = bundle.manifest
    facts = manifest.measured.catalogue
    print_results(manifest.measured)
    if kinds := manifest.measured.kinds:
        _print_kinds(kinds, manifest.measured.count)
    say(f"Index: {manifest.index.factory}, recall@30 {manifest.index.recall:.4f}; {facts.live:,} live items")
    terms = {"neighbours": bundle.neighbour_term, "content": bundle.content_term, "popularity": bundle.popularity_term}
    if weights := [
        f"{name} {term.weight / manifest.ranking.temperature:.2g}"
        for name, term in terms.items()
        if term and term.weight
    ]:
        say(f"Terms that validation added to relevance, with their weights: {', '.join(weights)}")
    if facts.hidden_repeats:
        say(
            f"{facts.hidden_repeats:,} events ({facts.hidden_repeats / manifest.data.events:.1%}) repeat an item that "
            "their user had chosen before. By default lists hide such items: ask with exclude_seen=none or repeats_only"
        )
    if facts.retired:
        say(f"{facts.retired:,} items are retired: they count in histories, and are never listed")
    if facts.only_anonymous:
        say(f"{facts.only_anonymous:,} items have only events without a user, and a user model cannot list them")
    if facts.outlier_events:
        say(
            f"{facts.outlier_events:,} events were left out of the fit: they come from visitors "
            "who have far more than any other, as crawlers do"
        )
    if facts.listed_without_events:
        _print_waiting(bundle, facts.listed_without_events)
    if facts.new:
        say(f"{facts.new:,} items have no event, and are listed by their content")
    if facts.not_products:
        named = ", ".join(f"{quoted(one)} ({bundle.catalogue.name_of(one)[:40]})" for one in facts.not_products)
        command = ["backlist", "models", "block", "--store", store, "--model", bundle.model, "--", *facts.not_products]
        say(f"These can be listed, and look like no product: {named}. To keep them out: {shlex.join(command)}")
    if facts.stale:
        say(
            f"{facts.stale:,} live items had no event in the last {STALE_DAYS} days, and fill "
            f"{facts.stale_share:.1%} of the lists: retire them with --items or --set retire_after_days={STALE_DAYS}"
        )
    if not release.label:
        _print_refusal(bundle, release.objections, store)
        return
    say(f"Published {bundle.model}/{bundle.version} ({manifest.method}) as {release.label}")
    if release.labelled != bundle.version:
        say(f"The label is at {release.labelled}, which adds the updates that this run's data lacked")
    for objection in release.objections:
        remark(f"warning: this first version is weak: {objection}")


def print_update(update: Update, store: str) -> None:
    """Prints what an update changed, and whether it took its label."""
    bundle = update.bundle
    counts = {
        "item rows changed": update.changed_rows,
        "items added": update.added_items,
        "items retired": update.retired_items,
        "events added": update.events,
        "events skipped, since the model has had them or they are older than its training run": update.repeated_events,
        "users added": update.added_users,
    }
    for what, count in counts.items():
        if count:
            say(f"{count:,} {what}")
    if update.waiting_items:
        _print_waiting(bundle, update.waiting_items)
    if not update.is_new:
        say(f"Nothing has changed, so {bundle.model}/{update.label} stays at {bundle.version}")
    elif update.label:
        say(f"Published {bundle.model}/{bundle.version} as {update.label}: {bundle.catalogue.live_count:,} live items")
    else:
        _print_refusal(bundle, update.objections, store)
    for label, reason in update.left_behind.items():
        remark(f"{bundle.model}/{label} also gets traffic, and was not updated: {reason}")


def _print_waiting(bundle: Bundle, count: int) -> None:
    reason = "they share no word of a name, and no attribute other than a number or a flag, with a trained item"
    if not bundle.manifest.settings.get("new_item_share", True):
        reason = "new_item_share is 0"
    say(f"{count:,} listed items are not served until they have events: {reason}")


def _print_refusal(bundle: Bundle, objections: list[str], store: str) -> None:
    command = ["backlist", "models", "promote", bundle.version, "--store", store, "--model", bundle.model]
    say(f"Kept {bundle.model}/{bundle.version} ({bundle.manifest.method}) without a label")
    remark(f"It does not take traffic, because {'; and '.join(objections)}.")
    remark(f"To promote it anyway: {shlex.join(command)}")


def print_finished(show: Callable[[str], None], row: dict[str, Any], hit_rate_name: str) -> None:
    """Shows one method's result, while `compare` goes on to the next."""
    hits = f"{hit_rate_name} {percent(row['hit_rate'])} ±{100 * row['hit_rate_margin']:.2f}"
    show(f"Finished {row['name']} in {row['seconds']:.0f} s: {hits}, tail share {percent(row['tail_share'])}")


def print_comparison(figures: dict[str, Any]) -> None:
    """Prints the methods that `compare` trained, best first."""
    count = figures["count"]
    say(f"Task: {figures['task']}; {figures['protocol']}; exclude_seen={figures['exclude_seen']}")
    shares = ("balanced_hit_rate", "balanced_tail_share")
    table(
        [
            "",
            figures["hit_rate_name"],
            f"NDCG@{count}",
            "Tail share",
            "Coverage",
            *_REACH,
            "BALANCED hits",
            "BALANCED tail",
            "RMSE",
            "Seconds",
        ],
        [
            [
                row["name"],
                f"{percent(row['hit_rate'])} ±{100 * row['hit_rate_margin']:.2f}",
                *(percent(row[metric]) for metric in ("ndcg", "tail_share", "coverage")),
                *_reach(row),
                *(percent(row[metric]) if metric in row else "" for metric in shares),
                *(
                    f"{row[metric]:{style}}" if metric in row else ""
                    for metric, style in (("rmse", ".4f"), ("seconds", ".0f"))
                ),
            ]
            for row in figures["ranking"]
        ],
    )
    for problem in figures["skipped"].values():
        say(f"Skipped: {problem}")


def print_trials(trials: list[dict[str, Any]]) -> None:
    """Prints each trial of `tune`, with its settings."""
    metrics = ("hit_rate", "balanced_hit_rate", "balanced_tail_hit_rate", "balanced_tail_share")
    rows = ([*(percent(trial[metric]) for metric in metrics), *trial["settings"].values()] for trial in trials)
    table(["Events found@20", "BALANCED hits", "BALANCED tail hits", "BALANCED tail", *trials[0]["settings"]], rows)
