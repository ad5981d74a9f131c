"""From a fitted model to a bundle that may take traffic."""
