"""The first stage: which items are worth scoring, and permitted."""
