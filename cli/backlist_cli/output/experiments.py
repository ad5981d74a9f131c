"""Prints experiments and their reports."""

from typing import TYPE_CHECKING, Any

from backlist_cli.output.display import remark, say, table

if TYPE_CHECKING:
    from backlist.store.experiments import Arm, Experiment

# Each figure's title, and the format of its values.
_FIGURES = {
    "click_rate": ("Lists with a click", ".2%"),
    "conversion": ("Visitors who bought", ".2%"),
    "purchases": ("Purchases a visitor", ".3f"),
    "tail_share": ("Tail share of the slots", ".1%"),
    "tail_click_share": ("Tail share of the clicks", ".1%"),
}


def print_experiments(experiments: dict[str, Experiment]) -> None:
    """Prints a row for each experiment."""
    rows = (
        [
            name,
            own.placement or "all",
            *(f"{moment:%Y-%m-%d %H:%M}" if moment else "" for moment in (own.started, own.stopped)),
            "; ".join(map(_arm, own.arms)),
        ]
        for name, own in experiments.items()
    )
    table(["Experiment", "Placement", "Started (UTC)", "Stopped", "Arms"], rows)


def print_report(report: dict[str, Any]) -> None:
    """Prints the verdict, and under it each arm's figures."""
    arms = report["arms"]
    say(f"{report['experiment']}: {report['verdict']}\n")
    rows = [
        [title, *(f"{arm[key]:,}" for arm in arms), *[""] * len(arms[1:])]
        for key, title in (("visitors", "Visitors"), ("lists", "Lists"), ("distinct_items", "Different items"))
    ]
    rows += [
        [
            title,
            *(_interval(arm[key], style) for arm in arms),
            *(_interval(arm["lifts"].get(key), "+.1%") for arm in arms[1:]),
        ]
        for key, (title, style) in _FIGURES.items()
        if key in arms[0]
    ]
    table(["", *(arm["name"] for arm in arms), *(f"{arm['name']} over {arms[0]['name']}" for arm in arms[1:])], rows)
    say("\nThe brackets hold 95% confidence intervals, by visitor.")
    if report["damaged_lines"]:
        remark(f"warning: {report['damaged_lines']:,} lines of the impression logs could not be read")


def _arm(arm: Arm) -> str:
    changes = [f"{kind} {name}" for kind, name in (("label", arm.label), ("placement", arm.placement)) if name]
    return ", ".join([f"{arm.name} {100 * arm.share:.3g}%", *changes])


def _interval(own: dict[str, float] | None, style: str) -> str:
    return f"{own['value']:{style}} ({own['low']:{style}} to {own['high']:{style}})" if own else ""
