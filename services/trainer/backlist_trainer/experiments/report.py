"""Puts an experiment's report together: each arm's figures, and the verdict in plain words."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, get_args

import numpy as np

from backlist.core.arrays import Array
from backlist.core.choices import Goal
from backlist.errors import InputError
from backlist.store import Store
from backlist.store.experimenting import find_experiment
from backlist_trainer.experiments.joining import Impressions, purchases_of
from backlist_trainer.experiments.verdict import Rate, Verdict, judge
from backlist_trainer.readers.log import read_log
from backlist_trainer.readers.options import ReadOptions
from backlist_trainer.readers.sources import Data
from backlist_trainer.readers.sql import workspace

_GOALS = {"click_rate": "click rate", "conversion": "conversion", "purchases": "purchases a visitor"}
# Of this many visitors, some should have an event, and of this many events some should follow a list.
_MANY = 100


def report(
    store: Store,
    model: str,
    name: str | None,
    events: Data,
    reading: ReadOptions,
    files: Sequence[Path],
    goal: Goal,
    lift: float,
    window_minutes: float,
) -> dict[str, Any]:
    """Returns the report of a stored experiment or of a canary. The stable version says what the long tail is."""
    if goal not in get_args(Goal) or not 0 < lift <= 10 or not window_minutes > 0:
        raise InputError(
            f"the goal is one of {', '.join(_GOALS)}, the lift a share such as 0.1, and the window above 0"
        )
    catalogue = store.load(model, to_serve=True).catalogue
    log = read_log(events, reading)[0].log
    if log.times is None:
        raise InputError("the events need a time column, to tell which came after a list")
    if not (has_purchases := purchases_of(log) is not None) and goal != "click_rate":
        raise InputError("the events do not say which are purchases: they need a column of event types or of orders")
    with workspace() as space:
        impressions = Impressions(space, files, model)
        experiment = find_experiment(store, model, name := impressions.latest(name))
        head = list(compress(catalogue.ids, catalogue.live & ~catalogue.tail))
        visitors = impressions.visitors(name, experiment, log, head, 60 * window_minutes)
        distinct_items = impressions.distinct_items()
    _check_join(visitors, goal, window_minutes)
    ratios, arms = _ratios(visitors, has_purchases), visitors["arm"]
    rates = [
        {figure: Rate.of(counts[arms == arm], bases[arms == arm]) for figure, (counts, bases) in ratios.items()}
        for arm in range(len(experiment.arms))
    ]
    verdict = judge(arms, *ratios[goal], [arm.share for arm in experiment.arms], lift)
    rows = [
        {
            "name": arm.name,
            "share": arm.share,
            "visitors": int(np.count_nonzero(arms == number)),
            "lists": int(visitors["lists"][arms == number].sum()),
            "distinct_items": distinct_items.get(number, 0),
            **{figure: rate.interval() for figure, rate in own.items()},
            "lifts": {
                figure: over.interval()
                for figure, rate in own.items()
                if number and (over := rate.over(rates[0][figure]))
            },
            "outcome": verdict.outcomes[number - 1] if number and verdict.outcomes else None,
        }
        for number, (arm, own) in enumerate(zip(experiment.arms, rates, strict=True))
    ]
    return {
        "model": model,
        "experiment": name,
        "goal": goal,
        "lift": lift,
        "state": verdict.state,
        "verdict": _in_words(verdict, rows, goal, lift),
        "visitors": len(arms),
        "needed_visitors": verdict.needed_visitors,
        "damaged_lines": impressions.damaged_lines,
        "arms": rows,
    }


def _ratios(visitors: dict[str, Array], has_purchases: bool) -> dict[str, tuple[Array, Array]]:
    """Returns each figure as every visitor's part of its numerator and of its denominator."""
    purchases, ones = visitors["purchases"], np.ones(len(visitors["arm"]))
    return {
        "click_rate": (visitors["clicked_lists"], visitors["lists"]),
        **({"conversion": (purchases > 0, ones), "purchases": (purchases, ones)} if has_purchases else {}),
        "tail_share": (visitors["tail_slots"], visitors["slots"]),
        "tail_click_share": (visitors["clicked_tail_items"], visitors["clicked_items"]),
    }


def _check_join(visitors: dict[str, Array], goal: Goal, window_minutes: float) -> None:
    if not len(visitors["arm"]):
        raise InputError("no list with a visitor's id falls within the events' time: export the experiment's days")
    if len(visitors["arm"]) >= _MANY and not visitors["events"].any():
        raise InputError(
            "no visitor of the experiment has an event: name the column that holds the requests' visitor_id, "
            "or else their user_id, with --columns user=COLUMN"
        )
    if goal == "click_rate" and visitors["events"].sum() >= 10 * _MANY and not visitors["clicked_lists"].any():
        raise InputError(
            f"no event is on a listed item within {window_minutes:g} minutes of its list: "
            "check that the events' times are in UTC or name their zone, and that their item ids are the model's"
        )


def _in_words(verdict: Verdict, arms: list[dict[str, Any]], goal: Goal, lift: float) -> str:
    visitors, control = sum(arm["visitors"] for arm in arms), arms[0]["name"]
    if verdict.state == "uneven split":
        split = ", ".join(f"{arm['name']} has {arm['visitors'] / visitors:.1%} for {arm['share']:.1%}" for arm in arms)
        return f"No verdict: the visitors are not split as planned ({split}). Look for lost logs or failed calls."
    if verdict.needed_visitors is None:
        return f"Too early: after {visitors:,} visitors, too little has happened to say how many are needed."
    if verdict.state == "too early":
        return (
            f"Too early: finding a change of {lift:.0%} in {_GOALS[goal]} takes about {verdict.needed_visitors:,} "
            f"visitors, and there have been {visitors:,}."
        )
    sentences = []
    for arm in arms[1:]:
        relation = "is not clearly different from" if arm["outcome"] == "no difference" else f"is {arm['outcome']} than"
        change = (
            " ({value:+.1%}, from {low:+.1%} to {high:+.1%})".format(**own) if (own := arm["lifts"].get(goal)) else ""
        )
        sentences.append(f"Arm {arm['name']} {relation} {control} in {_GOALS[goal]}{change}.")
    return " ".join(sentences)
