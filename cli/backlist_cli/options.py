"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from backlist.errors import InputError, quoted

if TYPE_CHECKING:
    from backlist.store import Store

StoreOption = Annotated[str, Option(envvar="BACKLIST_STORE", help="A folder or an s3:// URL.")]
ModelOption = Annotated[str, Option(envvar="BACKLIST_MODEL", help="The model's name.")]
VersionOption = Annotated[str | None, Option(help="A version, in place of the label `stable`.")]
LabelOption = Annotated[str | None, Option(help="Another label than `stable`.")]
ShareOption = Annotated[float | None, Option(min=0, max=1, help="A canary's share of the traffic. At first 0.1.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
EventsArgument = Annotated[
    list[str], Argument(help="Text, Parquet, JSON, .xlsx or .zip files, folders, or s3:// or postgresql:// URLs.")
]
MethodOption = Annotated[
    str | None,
    Option(help="`backlist inspect` lists them. By default the stable version's, or else what suits the log."),
]
PlacementOption = Annotated[str | None, Option(help="A placement of the model, whose defaults apply.")]
ReportOption = Annotated[Path | None, Option(help="Write a self-contained HTML report here.")]


def open_store(location: str) -> Store:
    """Opens the store in a folder or at an s3:// URL."""
    from backlist.store import Store  # Only now, so that `--help` stays quick.

    return Store(location)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads each dataclass parameter's fields out as options, and gathers them again for the call."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: one.annotation for name, one in parameters.items() if is_dataclass(one.annotation)}
    spread = [
        own.replace(kind=own.KEYWORD_ONLY)
        for name, one in parameters.items()
        for own in (inspect.signature(groups[name]).parameters.values() if name in groups else [one])
    ]

    @functools.wraps(command)
    def call(**values: Any) -> None:
        gathered = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **gathered)

    call.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    call.__annotations__ = {one.name: one.annotation for one in spread}
    return call


@dataclass(frozen=True)
class ReaderFlags:
    """Holds the options that say how to read an event log."""

    columns: Annotated[
        str | None,
        Option(help="Roles, as in item=SKU,user=Kunde; without a header, each column's, as in user,item,-,time."),
    ] = None
    delimiter: Annotated[str | None, Option(help="What separates the columns.")] = None
    encoding: Annotated[str | None, Option(help="Such as cp1250 or gbk.")] = None
    time_format: Annotated[str | None, Option(help="Such as '%d/%m/%Y %H:%M'.")] = None
    where: Annotated[list[str] | None, Option(help="Keep only rows such as 'Country=France|Spain' or 'Price>0'.")] = (
        None
    )
    event_types: Annotated[
        list[str] | None,
        Option("--event-type", metavar="NAME=HOW", help="Treat a type as view, cart, purchase, dislike or ignore."),
    ] = None
    query: Annotated[str | None, Option(help="The SELECT that gives the events of a postgresql:// URL.")] = None
    days: Annotated[float | None, Option(help="Keep only the log's last days.")] = None
    idle_minutes: Annotated[float, Option(help="The gap that ends a session, where the log has none.")] = 30


@dataclass(frozen=True)
class SideFiles:
    """Holds the options for the item file and the user file."""

    items: Annotated[str | None, Option(help="The live catalogue, with names and attributes.")] = None
    users: Annotated[str | None, Option(help="User attributes, for a method that uses them.")] = None
    item_columns: Annotated[str | None, Option(help="As --columns, for the item file.")] = None
    user_columns: Annotated[str | None, Option(help="As --columns, for the user file.")] = None
    item_query: Annotated[str | None, Option(help="As --query, for the items.")] = None
    user_query: Annotated[str | None, Option(help="As --query, for the users.")] = None


@dataclass(frozen=True)
class Configuration:
    """Holds the options that give a method's settings."""

    config: Annotated[Path | None, Option(help="Settings in YAML, JSON or TOML.")] = None
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting.")] = None

    def settings(self) -> dict[str, Any]:
        """Returns the settings of `--config`, overridden by those of `--set`."""
        import tomllib

        import yaml

        try:
            text = self.config.read_text("utf-8-sig") if self.config else ""
            is_toml = self.config is not None and self.config.suffix == ".toml"
            values = (tomllib.loads(text) if is_toml else yaml.safe_load(text)) or {}
        except (ValueError, yaml.YAMLError) as error:
            raise InputError(f"cannot read {self.config}: {' '.join(str(error).split())}") from error
        if not isinstance(values, dict):
            raise InputError(f"{self.config} must hold names with their values")
        # The settings' own types convert the text.
        return values | {name: None if value == "null" else value for name, value in pairs("--set", self.assignments)}


@dataclass(frozen=True)
class Machines:
    """Holds the options that say where training runs."""

    workers: Annotated[int, Option(min=1, help="More than 1 trains on Ray.")] = 1
    threads: Annotated[int | None, Option(min=1, help="For each worker. By default they share all cores.")] = None
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    ray_address: Annotated[str | None, Option(envvar="RAY_ADDRESS", help="A running cluster: auto, or HOST:PORT.")] = (
        None
    )


@dataclass(frozen=True)
class Dial:
    """Holds the options that override a model's defaults for its lists."""

    count: Annotated[int | None, Option(min=1, help="The length of a list. By default 20.")] = None
    x: Annotated[float | None, Option("--x", help="From 1 (relevance alone) to -1 (novelty alone).")] = None
    scoring: Annotated[Literal["novelty", "personalized", "long_tail"] | None, Option(case_sensitive=False)] = None
    pool: Annotated[int | None, Option(min=1, help="How many candidates are scored. By default 30.")] = None
    exclude_seen: Annotated[Literal["none", "last", "all"] | None, Option(case_sensitive=False)] = None

    def given(self) -> dict[str, Any]:
        """Returns the options that the user has set."""
        return {name: value for name, value in vars(self).items() if value is not None}


def pairs(option: str, texts: list[str] | None) -> list[tuple[str, str]]:
    """Splits each KEY=VALUE of a repeated option."""
    split = [text.partition("=") for text in texts or []]
    for name, equals, _ in split:
        if not equals:
            raise InputError(f"{option} takes KEY=VALUE, not {quoted(name)}")
    return [(name.strip(), value.strip()) for name, _, value in split]
