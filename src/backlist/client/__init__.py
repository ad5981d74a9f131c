"""The Python client. It needs only the plain install."""

from backlist.client.client import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
