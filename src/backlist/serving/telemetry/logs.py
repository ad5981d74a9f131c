"""Writes a server's log as JSON lines."""

import logging
from typing import Any

import structlog


def log_as_json() -> None:
    """Sends this process's log to standard error, as a JSON object on each line."""
    steps: list[Any] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.stdlib.ExtraAdder(),
    ]
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(structlog.processors.JSONRenderer(), foreign_pre_chain=steps)
    )
    logging.basicConfig(handlers=[handler])
    logging.getLogger("backlist").setLevel(logging.INFO)
