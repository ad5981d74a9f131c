"""The commands that read event logs."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from backlist.errors import InputError, quoted
from backlist.host.system import configure_process_for_training
from backlist.limits import DEFAULT_COUNT, DEFAULT_LABEL, DEFAULT_MODEL, DEFAULT_STORE
from backlist_cli.options import (
    Configuration,
    Dial,
    EventsArgument,
    JsonOption,
    LabelOption,
    Machines,
    MethodOption,
    ModelOption,
    PlacementOption,
    ReaderFlags,
    ReportOption,
    ShareOption,
    SideFiles,
    StoreOption,
    VersionOption,
    with_groups,
)

GATE_STATUS = 3

app = typer.Typer()

NegativesOption = Annotated[int | None, Option(min=1, help="Rank each target among this many sampled items.")]


@app.command()
def demo(
    keep: Annotated[Path | None, Option(help="Keep the simulated shop and its store in this folder.")] = None,
    page: Annotated[bool, Option("--page", help="Go on serving a page on which to try the dial.")] = False,
) -> None:
    """Train and serve a simulated shop, and show each mode's list."""
    from backlist_cli.demo import run_demo

    configure_process_for_training()
    run_demo(keep, page)


@app.command()
@with_groups
def inspect(events: EventsArgument, sides: SideFiles, reading: ReaderFlags, as_json: JsonOption = False) -> None:
    """Show how a log is read. That is its columns' roles, its counts, what is dropped and which methods suit it."""
    from backlist_cli.output import summaries
    from backlist_trainer import api

    facts = api.inspect(events, **vars(sides), **vars(reading))
    print(json.dumps(facts, indent=1)) if as_json else summaries.print_inspection(facts)


@app.command()
@with_groups
def train(
    events: EventsArgument,
    *,
    method: MethodOption = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    label: Annotated[str, Option(help="The label that the version gets if it passes the gate.")] = DEFAULT_LABEL,
    share: ShareOption = None,
    report: ReportOption = None,
    sides: SideFiles,
    configuration: Configuration,
    machines: Machines,
    reading: ReaderFlags,
) -> None:
    """Fit a model, calibrate its novelty modes and publish it. Exits with 3 if the version fails the gate."""
    from backlist_cli.output import display, summaries
    from backlist_trainer import api

    configure_process_for_training()
    with display.progress() as progress:
        release = api.train(
            events,
            method=method,
            store=store,
            model=model,
            label=label,
            share=share,
            settings=configuration.settings(),
            report=report,
            progress=progress,
            on_read=summaries.print_readings,
            on_choice=summaries.print_choice,
            **vars(sides) | vars(machines) | vars(reading),
        )
    summaries.print_release(release, store)
    if release.label is None:
        raise typer.Exit(GATE_STATUS)


@app.command()
@with_groups
def update(
    *,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    items: Annotated[str | None, Option(help="The whole catalogue. It adds, changes and retires items.")] = None,
    changed_items: Annotated[str | None, Option(help="Only some rows and columns. It retires nothing.")] = None,
    events: Annotated[list[str] | None, Option(help="The events since the last run: one file or several.")] = None,
    more_events: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    label: Annotated[str | None, Option(help="Update only this label, and not all that get traffic.")] = None,
    item_columns: Annotated[str | None, Option(help="As --columns, for the item files.")] = None,
    item_query: Annotated[str | None, Option(help="As --query, for the items.")] = None,
    reading: ReaderFlags,
) -> None:
    """Bring in new items, prices, stock and events, with no fit. Exits with 3 if the version fails the gate."""
    from backlist_cli.output import summaries
    from backlist_trainer import api

    if more_events and not events:
        raise InputError(f"say what {quoted(more_events[0])} is, with --items, --changed-items or --events")
    outcome = api.update(
        store=store,
        model=model,
        items=items,
        changed_items=changed_items,
        events=[*events, *(more_events or [])] if events else None,
        label=label,
        item_columns=item_columns,
        item_query=item_query,
        on_read=summaries.print_readings,
        **vars(reading),
    )
    summaries.print_update(outcome, store)
    if outcome.label is None or outcome.left_behind:
        raise typer.Exit(GATE_STATUS)


@app.command()
@with_groups
def evaluate(
    test: EventsArgument,
    *,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    version: VersionOption = None,
    label: LabelOption = None,
    placement: PlacementOption = None,
    dial: Dial,
    negatives: NegativesOption = None,
    known_items: Annotated[str | None, Option(help="An item file of what people know from elsewhere.")] = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
    reading: ReaderFlags,
) -> None:
    """Measure a stored model on later events. Each mode stands beside the baselines."""
    from backlist.bundle.metrics import Results
    from backlist_cli.output import summaries
    from backlist_trainer import api

    figures = api.evaluate(
        test,
        store=store,
        model=model,
        version=version,
        label=label,
        placement=placement,
        negatives=negatives,
        known_items=known_items,
        report=report,
        **dial.given() | vars(reading),
    )
    print(json.dumps(figures, indent=1)) if as_json else summaries.print_results(
        Results.model_validate(figures, extra="ignore")
    )


@app.command()
@with_groups
def compare(
    events: EventsArgument,
    *,
    method: Annotated[list[str] | None, Option(help="Only these. By default, all that suit the log.")] = None,
    task: Annotated[
        Literal["sessions", "users"] | None, Option(help="Predict next clicks, or users' other items.")
    ] = None,
    split: Annotated[Literal["time", "leave-one-out", "k-fold"], Option(help="What is held out.")] = "time",
    folds: Annotated[int, Option(min=2, help="For k-fold.")] = 5,
    negatives: NegativesOption = None,
    count: Annotated[int, Option(min=1, help="The length of a list.")] = DEFAULT_COUNT,
    as_json: JsonOption = False,
    sides: SideFiles,
    configuration: Configuration,
    machines: Machines,
    reading: ReaderFlags,
) -> None:
    """Rank the methods that suit a log, trained on one split."""
    from backlist_cli.output import display, summaries
    from backlist_trainer import api

    configure_process_for_training()
    with display.progress() as progress:
        figures = api.compare(
            events,
            methods=method,
            task=task,
            split=split,
            folds=folds,
            negatives=negatives,
            count=count,
            settings=configuration.settings(),
            progress=progress,
            on_read=summaries.print_readings,
            on_result=partial(summaries.print_finished, display.remark if as_json else display.say),
            **vars(sides) | vars(machines) | vars(reading),
        )
    print(json.dumps(figures, indent=1)) if as_json else summaries.print_comparison(figures)
