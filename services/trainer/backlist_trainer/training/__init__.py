"""Whole runs: one model trained and released, or several compared or tuned."""
