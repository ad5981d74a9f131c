"""The store of models, in a folder or on S3."""

from backlist.store.store import Store

__all__ = ["Store"]
