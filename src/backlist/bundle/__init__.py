"""One version of a model: its typed parts, its manifest and its files."""

from backlist.bundle.bundle import Bundle

__all__ = ["Bundle"]
