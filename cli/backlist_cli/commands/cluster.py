"""The commands that need Ray."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from backlist.errors import InputError
from backlist.host.system import configure_process_for_training
from backlist_cli.options import (
    Configuration,
    EventsArgument,
    Machines,
    MethodOption,
    ReaderFlags,
    SideFiles,
    with_groups,
)

app = typer.Typer()


@app.command()
@with_groups
def tune(
    events: EventsArgument,
    *,
    method: MethodOption = None,
    output: Annotated[Path, Option(help="Where to write the settings, for `train --config`.")] = Path("tuned.yaml"),
    objective: Annotated[
        Literal["tail", "accuracy"], Option(help="tail: the most hits on tail items within the BALANCED budget.")
    ] = "tail",
    trials: Annotated[int, Option(min=1)] = 16,
    sides: SideFiles,
    configuration: Configuration,
    machines: Machines,
    reading: ReaderFlags,
) -> None:
    """Search settings on validation data with Ray Tune. Each trial has one worker; those that you --set stay fixed."""
    import yaml

    from backlist_cli.output import display, summaries
    from backlist_trainer import api
    from backlist_trainer.training.compute import Compute
    from backlist_trainer.training.tuning import search

    configure_process_for_training()
    api.check_writable(output)
    given, options = configuration.settings(), vars(sides) | vars(reading)
    run = api.plan_run(
        events, method, options.pop("items"), options.pop("users"), given, summaries.print_readings, options
    )
    with display.progress() as progress:
        ranking = search(run, given, objective, trials, Compute(**vars(machines)), progress)
    output.write_text(yaml.safe_dump(given | ranking[0]["settings"]))
    summaries.print_trials(ranking)
    display.say(f"Wrote the first to {output}: pass --method {run.method.name} --config {output} to `backlist train`")


@app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
def submit(
    command: Annotated[
        list[str], Argument(help="What follows `backlist`, as in: train s3://logs/events --store s3://models")
    ],
    address: Annotated[
        str, Option(envvar="RAY_API_SERVER_ADDRESS", help="The cluster's Jobs API.")
    ] = "http://127.0.0.1:8265",
    env: Annotated[
        list[str] | None, Option(metavar="NAME", help="Pass on a variable. The cluster's dashboard shows it.")
    ] = None,
) -> None:
    """Run a command as a Ray job. Follows its log and exits with its status. The cluster needs Backlist installed."""
    from backlist_cli.output import display
    from backlist_trainer.cluster import jobs

    if any(re.search(r"postgres[\w+]*://([^/@]*:.*@|.*[?&]password=)", part) for part in command):
        raise InputError("the cluster would log the URL's password: leave it out, and set PGPASSWORD on the cluster")
    for name in set(env or []) - os.environ.keys():
        raise InputError(f"--env {name}: there is no such variable")

    def started(job: str) -> None:
        display.remark(f"Submitted {job}. It goes on if this command is interrupted.")

    environment = {name: os.environ[name] for name in env or []}
    raise typer.Exit(jobs.submit(address, command, environment, started, lambda text: print(text, end="", flush=True)))
