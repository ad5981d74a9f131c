"""Fits the terms that any method's relevance can gain, and chooses their weights on validation data."""
