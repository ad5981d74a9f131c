"""The fitting half of each method. It needs torch, NumPy and numba, and neither Ray, FAISS nor DuckDB."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from backlist.errors import InputError, quoted

if TYPE_CHECKING:
    from backlist_trainer.fitting.method import Method

# Each package has a `METHOD`.
PACKAGES = {"srgnn": "srgnn", "pnw": "pnw", "tfpgm": "tfpgm", "mc-timesvd": "mc_timesvd"}


def load_method(name: str) -> "Method[Any]":
    if name not in PACKAGES:
        raise InputError(f"there is no method {quoted(name)}; there are: {', '.join(PACKAGES)}")
    method: Method[Any] = import_module(f"{__package__}.{PACKAGES[name]}").METHOD
    return method
