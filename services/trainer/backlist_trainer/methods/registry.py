"""The one list of methods: Backlist's own, and those that other packages add. Importing it loads no torch."""

import logging
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from backlist.core.choices import Audience
from backlist.errors import InputError, quoted
from backlist_trainer.fitting.method import Method
from backlist_trainer.methods import mc_timesvd, pnw, srgnn, tfpgm

ENTRY_POINT_GROUP = "backlist.methods"

# The first of each audience that needs no ratings is that audience's default.
_BUILT_IN: tuple[Method[Any], ...] = (srgnn.METHOD, pnw.METHOD, tfpgm.METHOD, mc_timesvd.METHOD)

logger = logging.getLogger(__name__)


@cache
def all_methods() -> dict[str, Method[Any]]:
    """Returns every method by its name, Backlist's own first. A faulty entry point is skipped with a warning."""
    methods = {method.name: method for method in _BUILT_IN}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            method = entry.load()
        except Exception as error:  # Another package's fault must not stop the methods that work.
            logger.warning("the method %s is skipped: %s cannot be loaded: %r", entry.name, entry.value, error)
            continue
        if not isinstance(method, Method) or method.name != entry.name:
            logger.warning("the method %s is skipped: %s is not a Method of that name", entry.name, entry.value)
        elif methods.setdefault(method.name, method) is not method:
            logger.warning("the method %s of %s is skipped: its name is taken", entry.name, entry.value)
    return methods


def load_method(name: str) -> Method[Any]:
    """Returns the method of this name, or raises an `InputError` that lists the names."""
    methods = all_methods()
    if name not in methods:
        raise InputError(f"there is no method {quoted(name)}; there are: {', '.join(methods)}")
    return methods[name]


def default_method(audience: Audience) -> Method[Any]:
    """Returns the method for sessions or for users that is used when none is named."""
    return next(method for method in _BUILT_IN if method.audience == audience and not method.models_ratings)
