"""The commands that ask for lists."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from backlist.errors import InputError
from backlist.limits import DEFAULT_MODEL, DEFAULT_STORE
from backlist_cli.options import (
    Dial,
    JsonOption,
    LabelOption,
    ModelOption,
    PlacementOption,
    ReaderFlags,
    StoreOption,
    VersionOption,
    pairs,
    with_groups,
)

app = typer.Typer()

ModeOption = Annotated[
    Literal["accurate", "balanced", "novel"] | None, Option(case_sensitive=False, help="By default balanced.")
]
RepeatsOption = Annotated[bool, Option("--repeats-only", help="List only what the user has chosen before.")]
ReasonsOption = Annotated[bool, Option("--reasons", help="Say why each item is listed.")]


@dataclass(frozen=True)
class ClientOptions:
    """Groups the credentials that `recommend` shows to a server."""

    token: Annotated[str | None, Option(envvar="BACKLIST_TOKEN", help="For --target.")] = None
    tls: Annotated[bool, Option("--tls", help="Use TLS, trusting the public authorities.")] = False
    ca_file: Annotated[Path | None, Option("--tls-ca", help="Use TLS, trusting this authority.")] = None
    cert_file: Annotated[Path | None, Option("--tls-cert", help="For mutual TLS.")] = None
    key_file: Annotated[Path | None, Option("--tls-key", help="For mutual TLS.")] = None


@app.command()
@with_groups
def recommend(
    *,
    store: StoreOption = DEFAULT_STORE,
    target: Annotated[
        str | None, Option(envvar="BACKLIST_TARGET", help="Ask the server at HOST:PORT, not a store.")
    ] = None,
    model: ModelOption = DEFAULT_MODEL,
    session: Annotated[
        str | None, Option(help="Item ids, oldest first, as in a,b,c. Quote an id with a comma.")
    ] = None,
    user: Annotated[str | None, Option(help="A user's id.")] = None,
    attribute: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A fact about a new user.")] = None,
    requests: Annotated[
        Path | None, Option("--input", help="One RecommendRequest a line, as JSON; - for standard input.")
    ] = None,
    mode: ModeOption = None,
    repeats_only: RepeatsOption = False,
    placement: PlacementOption = None,
    reasons: ReasonsOption = False,
    dial: Dial,
    version: VersionOption = None,
    label: LabelOption = None,
    as_json: JsonOption = False,
    connection: ClientOptions,
) -> None:
    """Print a list for a session, a user or both. With --input, print one JSON response for each of its lines."""
    from backlist_cli.recommend import answer_lines, answer_one, connect, split_ids

    if (requests is not None) == (session is not None or user is not None or bool(attribute)):
        raise InputError("give either --input, or a subject by --session, --user or --attribute")
    client = connect(store, target, vars(connection))
    fields = {"mode": mode, "repeats_only": repeats_only or None, "version": version, "label": label, **dial.given()}
    fields |= {"placement": placement, "reasons": reasons or None}
    if requests is not None:
        answer_lines(client, requests, model, fields)
    else:
        subject = {
            "session": split_ids(session),
            "user_id": user,
            "attributes": dict(pairs("--attribute", attribute)),
        }
        answer_one(client, model, subject | fields, as_json)


@app.command()
@with_groups
def export(
    output: Annotated[Path, Argument(help="A .parquet or .csv file.")],
    *,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = DEFAULT_MODEL,
    sessions: Annotated[
        str | None, Option(help="A log whose sessions get lists. Without it, every trained user does.")
    ] = None,
    mode: ModeOption = None,
    repeats_only: RepeatsOption = False,
    placement: PlacementOption = None,
    reasons: ReasonsOption = False,
    dial: Dial,
    version: VersionOption = None,
    label: LabelOption = None,
    reading: ReaderFlags,
) -> None:
    """Write a list for every user, or for every session of a file."""
    from backlist_cli.output import display
    from backlist_trainer import api

    fields = {"mode": mode, "repeats_only": repeats_only or None, "version": version, "label": label, **dial.given()}
    fields |= {"placement": placement, "reasons": reasons or None}
    lists = api.export(output, store=store, model=model, sessions=sessions, **fields | vars(reading))
    display.remark(f"Wrote {lists:,} lists to {output}")
