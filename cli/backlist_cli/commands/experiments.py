"""`backlist experiment`: starts, stops and judges A/B tests."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from backlist.core.choices import Goal
from backlist.errors import InputError, quoted
from backlist.limits import DEFAULT_MODEL, DEFAULT_STORE
from backlist_cli.options import (
    EventsArgument,
    JsonOption,
    ModelOption,
    ReaderFlags,
    StoreOption,
    open_store,
    pairs,
    with_groups,
)

if TYPE_CHECKING:
    from backlist.store.experimenting import ArmPlan

app = typer.Typer(help="Compare versions or placements on live traffic.", no_args_is_help=True)

NameArgument = Annotated[str, Argument(help="The experiment's name.")]
_ARM_HELP = "NAME, or NAME:KEY=VALUE,... with the keys version, label, placement and share. The first is the control."


@app.command()
def start(
    name: NameArgument,
    arm: Annotated[list[str], Option(help=_ARM_HELP)],
    placement: Annotated[str, Option(help="Only this placement's calls take part. By default all do.")] = "",
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
) -> None:
    """Split visitors between arms. Servers follow within seconds, and need --impression-log."""
    from backlist.store.experimenting import start_experiment

    experiment = start_experiment(open_store(store), model, name, list(map(_plan, arm)), placement)
    print(f"{name} has started: {', '.join(f'{own.name} gets {100 * own.share:.3g}%' for own in experiment.arms)}")


@app.command()
def stop(name: NameArgument, store: StoreOption = DEFAULT_STORE, model: ModelOption = DEFAULT_MODEL) -> None:
    """End an experiment. Everyone gets what they ask for again, and its report can still be made."""
    from backlist.store.experimenting import stop_experiment

    stop_experiment(open_store(store), model, name)
    print(f"{name} has stopped")


@app.command("list")
def list_(store: StoreOption = DEFAULT_STORE, model: ModelOption = DEFAULT_MODEL) -> None:
    """List a model's experiments."""
    from backlist_cli.output.experiments import print_experiments

    (opened := open_store(store)).check_model(model)
    print_experiments(opened.experiments.read(model).whole())


@app.command()
@with_groups
def report(
    events: EventsArgument,
    *,
    impressions: Annotated[list[Path], Option(help="A server's --impression-log. Repeat it for each.")],
    name: Annotated[str | None, Option(help="An experiment, or `canary`. By default the latest in the logs.")] = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    goal: Annotated[Goal, Option(help="The figure that decides.")] = "click_rate",
    lift: Annotated[float, Option(help="The smallest change worth finding, as a share of the goal.")] = 0.1,
    window_minutes: Annotated[float, Option(help="How long after a list an event counts as its click.")] = 30,
    as_json: JsonOption = False,
    reading: ReaderFlags,
) -> None:
    """Join the impressions with an event log, and print each arm's figures and a verdict."""
    from backlist_cli.output.experiments import print_report
    from backlist_trainer import api

    figures = api.experiment(
        events,
        impressions=impressions,
        name=name,
        store=store,
        model=model,
        goal=goal,
        lift=lift,
        window_minutes=window_minutes,
        **vars(reading),
    )
    print(json.dumps(figures, indent=1)) if as_json else print_report(figures)


def _plan(text: str) -> ArmPlan:
    from backlist.store.experimenting import ArmPlan

    name, _, settings = text.partition(":")
    given = dict(pairs("--arm", settings.split(",") if settings else []))
    try:
        return ArmPlan(name, float(given.pop("share")) if "share" in given else None, **given)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot read the arm {quoted(text)}: --arm takes {_ARM_HELP}") from error
