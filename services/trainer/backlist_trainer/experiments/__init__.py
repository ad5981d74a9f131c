"""Judges an experiment, from the servers' impression logs and an event log."""
