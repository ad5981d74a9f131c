"""What a metric is called in tables and charts."""

from typing import Any


def hit_rate_name(figures: dict[str, Any]) -> str:
    """`hit_rate` is the share of held-out events that were listed. That is Hit@K only if each list has one to find."""
    return f"{'Hit' if figures['targets'] == figures['cases'] else 'Events found'}@{figures['count']}"
