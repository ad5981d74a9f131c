"""The encoder and the ranker in one process: `backlist serve` and `LocalClient`."""
