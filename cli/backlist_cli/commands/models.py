"""`backlist models`: what a store holds, and what its servers serve."""

import json
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from backlist.errors import BundleError, NotFoundError
from backlist.limits import CANARY_LABEL, DEFAULT_LABEL, DEFAULT_MODEL, DEFAULT_STORE
from backlist_cli.commands import blocks
from backlist_cli.options import JsonOption, LabelOption, ModelOption, ShareOption, StoreOption, open_store

if TYPE_CHECKING:
    from backlist.store import Store
    from backlist.store.labels import Label

app = typer.Typer(help="Manage a store's versions, labels and blocked items.", no_args_is_help=True)
app.add_typer(blocks.app)


@app.command("list")
def list_versions(
    store: StoreOption = DEFAULT_STORE,
    model: Annotated[str | None, Option(help="Only this one.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List every version, with its labels and the share of held-out events that its lists found."""
    from backlist.store.repair import Repair
    from backlist_cli.output import display

    opened, rows = open_store(store), []
    for name in [model] if model else opened.owners():
        labels = opened.labels(name)
        rows += [_facts(opened, name, version, labels) for version in opened.versions(name)]
        for damage in Repair(opened, name).damage():
            display.remark(f"warning: {damage.problem}: run `backlist models repair`")
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    cells = (
        [row["model"], row["version"], ", ".join(row["labels"]) + " (held)" * row["held"]]
        + (
            [row["problem"]]
            if "problem" in row
            else [
                row["method"] + " (update)" * bool(row["update_of"]),
                f"{row['events']:,}",
                f"{row['items']:,}",
                display.percent(row["hit_rate"]),
            ]
        )
        for row in rows
    )
    display.table(["Model", "Version", "Labels", "Method", "Events", "Items", "Events found@20"], cells)


def _facts(store: Store, model: str, version: str, all_labels: dict[str, Label]) -> dict[str, Any]:
    labels = {name: label for name, label in all_labels.items() if label.version == version}
    facts = {
        "model": model,
        "version": version,
        "labels": list(labels),
        "held": any(label.held for label in labels.values()),
    }
    try:
        manifest = store.manifest(model, version)
    except (BundleError, NotFoundError) as error:
        return facts | {"problem": str(error)}
    hit_rate = manifest.measured.results["x=1"].hit_rate
    return facts | {
        "method": manifest.method,
        "update_of": manifest.update and manifest.update.trained,
        "events": manifest.data.events,
        "items": manifest.data.items,
        "hit_rate": hit_rate,
    }


@app.command()
def show(
    version: Annotated[str | None, Argument(help="By default the stable one.")] = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    label: LabelOption = None,
) -> None:
    """Print a version's manifest as JSON. It has the settings, data, calibration and metrics."""
    opened = open_store(store)
    version = opened.resolve(model, version, label)
    print(
        json.dumps(
            {"model": model, "version": version, **opened.manifest(model, version).model_dump(mode="json")}, indent=1
        )
    )


@app.command()
def promote(
    version: Annotated[str | None, Argument(help="By default the canary.")] = None,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    label: Annotated[str, Option(help="The label to move.")] = DEFAULT_LABEL,
    share: ShareOption = None,
) -> None:
    """Verify a version and move a label to it."""
    opened = open_store(store)
    version = opened.load(model, version, CANARY_LABEL).version
    opened.promote(model, version, label, share)
    print(f"{model}/{label} is now {version}")


@app.command()
def rollback(store: StoreOption = DEFAULT_STORE, model: ModelOption = DEFAULT_MODEL, label: LabelOption = None) -> None:
    """Move `stable` back to the last sound version and hold it there. Any other --label is removed."""
    if label and label != DEFAULT_LABEL:
        open_store(store).remove_label(model, label)
        print(f"{model}/{label} is removed")
    else:
        version = open_store(store).roll_back(model)
        print(f"{model}/{DEFAULT_LABEL} is now {version}, until `backlist models release` or a promotion")


@app.command()
def release(store: StoreOption = DEFAULT_STORE, model: ModelOption = DEFAULT_MODEL) -> None:
    """End a rollback's hold, so that training moves `stable` again."""
    open_store(store).release(model)
    print(f"{model}/{DEFAULT_LABEL} is no longer held")


@app.command()
def prune(
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    keep: Annotated[int, Option(min=0, help="How many of the newest versions stay.")] = 5,
    recent_hours: Annotated[
        float, Option(min=0, max=1e6, help="Whatever was written or labelled this recently stays.")
    ] = 24,
) -> None:
    """Delete old versions. One that has a label, or lately had one, stays."""
    from backlist.store import pruning

    deleted = pruning.prune(open_store(store), model, keep, timedelta(hours=recent_hours))
    print("\n".join(f"deleted {model}/{version}" for version in deleted) or f"{model} has nothing to delete")


@app.command()
def repair(
    store: StoreOption = DEFAULT_STORE,
    model: Annotated[str | None, Option(help="Only this one.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Name the damage, and change nothing.")] = False,
) -> None:
    """Mend damaged labels, blocks and manifests, and verify each label's version. Fails if a problem remains."""
    from backlist.store.repair import Repair
    from backlist_cli.output import display

    opened, remaining = open_store(store), 0
    if model:
        opened.check_model(model)
    for name in [model] if model else opened.owners():
        work = Repair(opened, name)
        found = list(work.damage())
        for damage in found:
            display.say(damage.problem if dry_run else f"{damage.problem}: {damage.mend()}")
        if not dry_run:
            work.back_up()
        unserved = list(work.unserved_labels())
        for problem in unserved:
            display.say(problem)
        if not found and not unserved:
            display.say(f"{name} has no damage")
        remaining += len(unserved) + len(found) * dry_run
    if remaining:
        raise BundleError(f"{opened.location} still has the problems above")
