"""Backlist: a recommender that reaches the long tail."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backlist.client import AsyncClient, Client
    from backlist.client.requests import recommend_request
    from backlist.errors import BacklistError
    from backlist_local.client import LocalClient
    from backlist_trainer.api import compare, evaluate, experiment, export, inspect, train, update

__all__ = [
    "AsyncClient",
    "BacklistError",
    "Client",
    "LocalClient",
    "compare",
    "evaluate",
    "experiment",
    "export",
    "inspect",
    "recommend_request",
    "train",
    "update",
]


if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> Any:
        """Imports a public name on first use, since a trainer needs no gRPC and a client no NumPy."""
        match name:
            case "AsyncClient" | "Client":
                import backlist.client as home
            case "BacklistError":
                import backlist.errors as home
            case "recommend_request":
                import backlist.client.requests as home
            # These two imports are the only ones that lead from the library to the packages built on it.
            case "LocalClient":
                import backlist_local.client as home
            case "compare" | "evaluate" | "experiment" | "export" | "inspect" | "train" | "update":
                import backlist_trainer.api as home
            case _:
                raise AttributeError(f"module 'backlist' has no attribute {name!r}")
        return getattr(home, name)
