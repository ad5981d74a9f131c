"""Backlist: a recommender that reaches the long tail."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backlist.client import AsyncClient, Client
    from backlist.client.requests import recommend_request
    from backlist.errors import BacklistError
    from backlist_local.client import LocalClient
    from backlist_trainer.api import compare, evaluate, export, inspect, train

__all__ = [
    "AsyncClient",
    "BacklistError",
    "Client",
    "LocalClient",
    "compare",
    "evaluate",
    "export",
    "inspect",
    "recommend_request",
    "train",
]

# Imported on first use: a trainer needs no gRPC, and a client no NumPy.
_HOMES = {
    "AsyncClient": "backlist.client",
    "BacklistError": "backlist.errors",
    "Client": "backlist.client",
    "recommend_request": "backlist.client.requests",
    # For notebooks. These are the command line's own functions, and need its extras.
    "LocalClient": "backlist_local.client",
    **dict.fromkeys(("compare", "evaluate", "export", "inspect", "train"), "backlist_trainer.api"),
}


if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'backlist' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
