"""`backlist placement`: named request defaults, by which a page changes with no app release."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from backlist.errors import InputError
from backlist.limits import DEFAULT_MODEL, DEFAULT_STORE
from backlist_cli.options import ModelOption, StoreOption, open_store

app = typer.Typer(help="Manage placements, which are named defaults for requests.", no_args_is_help=True)

NameArgument = Annotated[str, Argument(help="What requests call it, such as home or cart.")]


@app.command("set")
def set_(
    name: NameArgument,
    settings: Annotated[
        str | None, Argument(help="JSON with any of count, novelty, filter, rules and details.")
    ] = None,
    file: Annotated[Path | None, Option(help="Read that JSON from a file.")] = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
) -> None:
    """Create or replace a placement. Servers follow within seconds."""
    from backlist_cli.output import display
    from backlist_local.placements import set_placement

    if (settings is None) == (file is None):
        raise InputError("give the settings as JSON, or in a --file")
    content = file.read_bytes() if file else (settings or "").encode(errors="replace")
    if unknown := set_placement(open_store(store), model, name, content):
        display.remark(f"warning: the stable version does not know the pinned {', '.join(unknown[:10])}")
    display.say(f"{model} now has the placement {name}")


@app.command("list")
def list_(store: StoreOption = DEFAULT_STORE, model: ModelOption = DEFAULT_MODEL) -> None:
    """Print every placement as JSON."""
    from backlist.store.placements import as_json

    (opened := open_store(store)).check_model(model)
    print(json.dumps({name: as_json(own) for name, own in opened.placements.read(model).whole().items()}, indent=1))


@app.command()
def remove(name: NameArgument, store: StoreOption = DEFAULT_STORE, model: ModelOption = DEFAULT_MODEL) -> None:
    """Delete a placement. Requests that name it then fail."""
    from backlist.store.experimenting import remove_placement

    remove_placement(open_store(store), model, name)
    print(f"{model} no longer has the placement {name}")
