"""Writes one self-contained page. The template escapes everything but the charts, which hold none of a user's text."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from backlist.bundle.metrics import RELEVANCE_ONLY
from backlist.core.arrays import Mask
from backlist.core.choices import SCORINGS
from backlist_trainer.evaluation.holdout import Evaluation
from backlist_trainer.evaluation.metrics import Listed
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.report import charts, wording
from backlist_trainer.evaluation.summary import dial_positions, named_lists

_EXAMPLES, _EXAMPLE_ITEMS, _EXAMPLE_HISTORY = 3, 10, 6


def frontier_chart(evaluation: Evaluation) -> Figure:
    """Draws the hit rate against the tail share for each scoring, with the modes marked."""
    results = evaluation.results
    mode_xs = {scoring: dial_positions(evaluation.predictions, scoring, results.count) for scoring in SCORINGS}
    return charts.frontier(evaluation.sweep, mode_xs, results.hit_rate_name)


def write_report(path: Path, evaluation: Evaluation) -> None:
    """Writes the report of an evaluation as one HTML file."""
    results, predictions = evaluation.results, evaluation.predictions
    xs = {name: figures.x for name, figures in results.results.items() if figures.x is not None}
    lists = (
        named_lists(predictions, results.scoring, results.count, xs, baselines=not predictions.sampled)
        | evaluation.others
    )
    live = predictions.bundle.catalogue.live
    clicks = predictions.bundle.catalogue.clicks[live]
    shown = {
        _title(name): predictions.metrics.exposure(lists[name])[live] for name in (RELEVANCE_ONLY, "balanced", "novel")
    }
    drawn = {
        "frontier": frontier_chart(evaluation),
        "by_x": charts.by_x(evaluation.sweep, results.hit_rate_name),
        "exposure": charts.exposure({"Training events": clicks, **shown}, clicks),
        "learning": charts.learning_curve(predictions.bundle.manifest.measured.curve),
    }
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    environment.filters |= {"percent": "{:.2%}".format, "named": _title}
    page = environment.get_template("page.html").render(
        **evaluation.as_json(),
        hit_rate_name=results.hit_rate_name,
        charts={name: Markup(charts.svg(figure)) for name, figure in drawn.items()},
        slices=_slices(predictions, lists),
        examples=_examples(predictions, {name: lists[name] for name in (RELEVANCE_ONLY, "balanced", "novel")}),
        explained=wording.FIGURES,
        verdicts=wording.verdicts(results),
    )
    path.write_text(page, "utf-8")


def _title(name: str) -> str:
    return {RELEVANCE_ONLY: "Relevance only", "popularity": "Bestsellers", "item-knn": "Item-kNN"}.get(
        name, name.upper()
    )


def _slices(predictions: Predictions, lists: dict[str, Listed]) -> list[dict[str, Any]]:
    metrics = predictions.metrics
    lengths = predictions.histories.lengths[metrics.target_cases]
    middle = int(np.median(lengths))
    masks: dict[str, Mask] = {
        "Head items": ~metrics.tail_targets,
        "Tail items": metrics.tail_targets,
        "New items, with no event in training": metrics.new_targets,
        f"Short histories (up to {middle})": lengths <= middle,
        "Long histories": lengths > middle,
    }
    hits = [metrics.hits(own) for own in lists.values()]
    return [
        {"name": name, "targets": int(mask.sum()), "hit_rates": [own[mask].mean() for own in hits]}
        for name, mask in masks.items()
        if mask.any()
    ]


def _examples(predictions: Predictions, lists: dict[str, Listed]) -> list[dict[str, Any]]:
    bundle = predictions.bundle

    def named(items: Any) -> list[tuple[str, bool]]:
        return [
            (bundle.catalogue.name_of(bundle.catalogue.ids[item]), bool(bundle.catalogue.tail[item])) for item in items
        ]

    rows = np.random.default_rng(0).permutation(np.flatnonzero(predictions.histories.lengths))[:_EXAMPLES]
    return [
        {
            "history": named(predictions.histories[row][-_EXAMPLE_HISTORY:]),
            "lists": {
                name: named(own.items[row, : min(own.sizes[row], _EXAMPLE_ITEMS)]) for name, own in lists.items()
            },
        }
        for row in rows
    ]
