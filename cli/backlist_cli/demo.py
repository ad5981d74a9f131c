"""`backlist demo`: the whole product, on a simulated bookshop."""

import shlex
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from backlist.bundle import Bundle
from backlist.client import Client
from backlist.core.choices import MODES
from backlist.errors import UnavailableError
from backlist_cli.output import display
from backlist_cli.processes import running
from backlist_trainer import api
from backlist_trainer.dataset.simulation import TOPICS, simulate_shop

_MODEL = "bookshop"
# A small model with no catch-up is enough for this shop, and shortens the wait.
# So few visits need a larger share to calibrate on.
_SETTINGS = {"dimensions": 48, "epochs": 4, "negatives": 512, "catch_up": False, "holdout": 0.25}
_VISITS = [(f"{topic} Today", f"All About {topic}", f"Simply {topic}") for topic in TOPICS]
_DEPTH, _PATIENCE_SECONDS = 100, 120


def run_demo(keep: Path | None, page: bool) -> None:
    """Runs the demo, whose files stay in `keep` if that is given. With `page` it goes on serving until interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or its servers would outlive it.
    with TemporaryDirectory(prefix="backlist-") as scratch:
        _train_and_ask(folder := keep or Path(scratch))
        if page:
            with (
                running("serve", "--store", str(folder / "store"), "--http-port=0") as server,
                suppress(KeyboardInterrupt),
            ):
                display.say(
                    f"\nTry the dial at http://{server.address_of('HTTP')}/ and press Ctrl-C when you are done."
                )
                server.process.wait()


def _train_and_ask(folder: Path) -> None:
    """Trains on a simulated shop, serves it, and prints each mode's list."""
    folder.mkdir(parents=True, exist_ok=True)
    shop, store = simulate_shop(folder), str(folder / "store")
    display.say("This bookshop is simulated: its books, its visitors and their clicks are all made up.")
    with display.progress() as progress:
        release = api.train(
            shop.events,
            items=shop.items,
            method="srgnn",
            store=store,
            model=_MODEL,
            settings=_SETTINGS,
            progress=progress,
        )
        progress("Starting the encoder and the ranker", None, "")
        with (
            running("encoder", "--store", store) as encoder,
            running("ranker", "--store", store, "--encoder", encoder.address) as ranker,
            Client(ranker.address) as client,
        ):
            bundle = release.trained.bundle
            ids = {bundle.catalogue.name_of(item_id): item_id for item_id in bundle.catalogue.ids}
            answers = {visit: _lists(client, [ids[name] for name in visit]) for visit in _VISITS}
            progress("Adding a book", None, "")
            arrival = _add_a_book(client, folder, store, [ids[name] for name in _VISITS[0]])
    # A cautious mode leaves many lists as they are, and those would show nothing.
    visit = max(answers, key=lambda one: len(set(map(frozenset, answers[one]))))
    _show(bundle, visit, answers[visit])
    display.say(f"\n{arrival}")
    command = "backlist" if shutil.which("backlist") else shlex.quote(str(Path(sys.executable).with_name("backlist")))
    display.say(
        f"\nTo search the shop, build a session and move the dial in your browser: {command} demo --page\n"
        "\nNow with your own log (a column of items, and one of sessions or users):\n"
        f"  {command} inspect events.csv\n"
        f"  {command} train events.csv --model shop\n"
        f"  {command} serve\n"
        f"  {command} recommend --target 127.0.0.1:50051 --model shop --session ITEM1,ITEM2"
    )


def _lists(client: Client, session: list[str]) -> list[list[str]]:
    return [[item.id for item in client.recommend(_MODEL, session=session, mode=mode).items] for mode in MODES]


def _add_a_book(client: Client, folder: Path, store: str, session: list[str]) -> str:
    """Updates the running services with a book that has no event, and says where they list it."""
    title, file = f"A First Look at {TOPICS[0]}", folder / "new-items.csv"
    file.write_text(f"item_id,name,shelf,topic\nNEW,{title},Cooking,{TOPICS[0]}\n")
    start = time.monotonic()
    version = api.update(store=store, model=_MODEL, changed_items=file).bundle.version
    while (answer := client.recommend(_MODEL, session=session, count=_DEPTH)).model_version != version:
        if time.monotonic() > start + _PATIENCE_SECONDS:
            raise UnavailableError("the services did not load the update")
        time.sleep(0.1)
    listed = [item.id for item in answer.items]
    place = f"in place {listed.index('NEW') + 1}" if "NEW" in listed else f"not among the first {_DEPTH}"
    return (
        f'Then `backlist update` added a book that nobody has seen, "{title}", with no training.\n'
        f"{time.monotonic() - start:.0f} seconds later it is {place} for a visitor who has looked at {_VISITS[0][0]} "
        "and two more like it."
    )


def _show(bundle: Bundle, visit: tuple[str, ...], lists: list[list[str]]) -> None:
    measured = bundle.manifest.measured
    results = measured.kinds["session"].results  # The visitor has not signed in.
    best = results["x=1"]
    columns = [
        [
            *(
                bundle.catalogue.name_of(item_id) + " *" * bool(bundle.catalogue.tail[bundle.catalogue.rows[item_id]])
                for item_id in ids
            ),
            "",
            f"hit rate {results[mode].hit_rate:.1%}",
            f"costs {100 * max(best.hit_rate - results[mode].hit_rate, 0):.1f} points",
            f"long tail {results[mode].tail_share:.0%}",
        ]
        for mode, ids in zip(MODES, lists, strict=True)
    ]
    display.say(f"\nA visitor has looked at: {', '.join(visit)}. Over gRPC, each mode answers:\n")
    display.table([f"{mode.upper()} (x = {results[mode].x:g})" for mode in MODES], zip(*columns, strict=True))
    display.say(
        f"\n* is from the long tail: the least popular 80% of {bundle.catalogue.live_count:,} books.\n"
        f"The figures are from held-out visits, where relevance alone has a hit rate of {best.hit_rate:.1%} "
        f"with {best.tail_share:.0%} long tail,\nand the bestseller list {measured.results['popularity'].hit_rate:.1%}."
    )
