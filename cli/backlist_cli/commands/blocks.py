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
AllModelsOption = Annotated[bool, Option("--all-models", help="For every model of the store, later ones too.")]


@app.command()
def block(
    ids: IdsArgument = None,
    file: IdFileOption = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    all_models: AllModelsOption = False,
) -> None:
    """Keep items out of every list of every version, within seconds."""
    _set_blocked(store, None if all_models else model, ids, file, blocked=True)


@app.command()
def unblock(
    ids: IdsArgument = None,
    file: IdFileOption = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    all_models: AllModelsOption = False,
) -> None:
    """Let blocked items be listed again."""
    _set_blocked(store, None if all_models else model, ids, file, blocked=False)


@app.command()
def blocked(
    store: StoreOption = DEFAULT_STORE, model: ModelOption = DEFAULT_MODEL, all_models: AllModelsOption = False
) -> None:
    """Print the blocked ids."""
    from backlist.store.layout import EVERY_MODEL
    from backlist_cli.output import display

    opened = open_store(store)
    if not all_models:
        opened.check_label(model)
    for item_id in sorted(opened.blocked(EVERY_MODEL if all_models else model)):
        display.say(item_id)


def _set_blocked(store: str, model: str | None, ids: list[str] | None, file: Path | None, *, blocked: bool) -> None:
    """Without a model, the change is for all of them."""
    from backlist.store.layout import EVERY_MODEL
    from backlist_cli.output import display

    try:
        lines = file.read_text("utf-8-sig").splitlines() if file else []
    except UnicodeError as error:
        raise InputError(f"{file} must be UTF-8 text") from error
    item_ids = [*(ids or []), *filter(None, map(str.strip, lines))]
    if not item_ids:
        raise InputError("give item ids, or --file")
    opened = open_store(store)
    opened.set_blocked(model or EVERY_MODEL, item_ids, blocked)
    now_blocked = opened.blocked(model or EVERY_MODEL)
    display.say(f"{model or 'The list for every model'} now has {len(now_blocked):,} blocked items")
    models = [model] if model else list(filter(opened.has_label, opened.models()))
    if not blocked:
        if still := sorted({one for name in models for one in opened.blocked(name).intersection(item_ids)}):
            reason = "for every model: add --all-models" if model else "for single models: unblock them with --model"
            display.remark(f"warning: {', '.join(still[:10])} are still blocked {reason}")
        return
    # A slip in an id would otherwise leave the item on show without a word.
    try:
        if unknown := set(item_ids).difference(*(opened.load(name, to_serve=True).catalogue.ids for name in models)):
            display.remark(f"warning: the stable version does not know {', '.join(sorted(unknown)[:10])}")
    except BacklistError as error:
        display.remark(f"warning: the block is stored, but its ids could not be checked: {error}")
