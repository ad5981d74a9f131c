"""Lets `python -m backlist_cli` stand in for the `backlist` command."""

from backlist_cli.main import main

main()
