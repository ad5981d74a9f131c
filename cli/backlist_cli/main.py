"""Assembles the commands, and turns every failure that a user can act on into one message."""

import io
import sys
from typing import Annotated

import typer

from backlist.errors import BacklistError
from backlist_cli.commands import cluster, data, experiments, lists, models, placements, serving

_SERVING_COMMANDS = ("serve", "encoder", "ranker", "recommend", "models", "placement")

app = typer.Typer(
    help="A recommender that reaches the long tail, within a stated accuracy budget. Start with `backlist demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data.app)
app.add_typer(serving.app)
app.add_typer(lists.app)
app.add_typer(cluster.app)
app.add_typer(models.app, name="models")
app.add_typer(placements.app, name="placement")
app.add_typer(experiments.app, name="experiment")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"backlist {version('backlist')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Runs the `backlist` command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the terminal cannot show is no reason to fail.
    try:
        app()
    except BacklistError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        extra = "serve" if sys.argv[1] in _SERVING_COMMANDS else "cpu"
        sys.exit(
            f"error: `backlist {sys.argv[1]}` needs {error.name}: install Backlist with its extra, backlist[{extra}]"
        )
    except OSError as error:
        sys.exit(f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
