"""Derives a version from a trained one, with a changed catalogue and later events, and without a fit."""
