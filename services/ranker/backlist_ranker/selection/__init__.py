"""The last stage: the dial chooses a list from the scored pool."""
