"""The serving half of each kind of model."""
