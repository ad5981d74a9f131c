"""Lists for many subjects at once, outside a server."""
