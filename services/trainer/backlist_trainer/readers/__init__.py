"""Reads people's own files: event logs, item files and user files."""
