"""`backlist models block`: keeps items out of every list."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from backlist.errors import BacklistError, InputError
from backlist.limits import DEFAULT_MODEL, DEFAULT_STORE
from backlist_cli.options import ModelOption, StoreOption, open_store

app = typer.Typer()

IdsArgument = Annotated[list[str] | None, Argument(help="Item ids.")]
IdFileOption = Annotated[Path | None, Option(help="More ids, one on each line.")]


@app.command()
def block(
    ids: IdsArgument = None,
    file: IdFileOption = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
) -> None:
    """Keep items out of every list of every version, within seconds."""
    _set_blocked(store, model, ids, file, blocked=True)


@app.command()
def unblock(
    ids: IdsArgument = None,
    file: IdFileOption = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
) -> None:
    """Let blocked items be listed again."""
    _set_blocked(store, model, ids, file, blocked=False)


@app.command()
def blocked(store: StoreOption = DEFAULT_STORE, model: ModelOption = DEFAULT_MODEL) -> None:
    """Print the blocked ids."""
    from backlist_cli.output import display

    opened = open_store(store)
    opened.check_label(model)
    for item_id in sorted(opened.blocked(model)):
        display.say(item_id)


def _set_blocked(store: str, model: str, ids: list[str] | None, file: Path | None, *, blocked: bool) -> None:
    from backlist_cli.output import display

    try:
        lines = file.read_text("utf-8-sig").splitlines() if file else []
    except UnicodeError as error:
        raise InputError(f"{file} must be UTF-8 text") from error
    item_ids = [*(ids or []), *filter(None, map(str.strip, lines))]
    if not item_ids:
        raise InputError("give item ids, or --file")
    opened = open_store(store)
    opened.set_blocked(model, item_ids, blocked)
    display.say(f"{model} now has {len(opened.blocked(model)):,} blocked items")
    if not blocked:
        return
    # A slip in an id would otherwise leave the item on show without a word.
    try:
        if unknown := set(item_ids).difference(opened.load(model, to_serve=True).catalogue.ids):
            display.remark(f"warning: the stable version does not know {', '.join(sorted(unknown)[:10])}")
    except BacklistError as error:
        display.remark(f"warning: the block is stored, but its ids could not be checked: {error}")
