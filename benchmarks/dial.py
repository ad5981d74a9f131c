"""Whether the modes keep their budgets on test data, and what each scoring buys on Diginetica.

Needs the models that sessions.py trains.
"""

from pathlib import Path

import numpy as np

from backlist.bundle.metrics import RELEVANCE_ONLY
from backlist.core.choices import MODES, SCORINGS, Scoring
from backlist.store import Store
from backlist_trainer.evaluation.holdout import Evaluation, cases_for
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.report.charts import svg
from backlist_trainer.evaluation.report.page import frontier_chart
from backlist_trainer.evaluation.statistics import Z_95, standard_error
from backlist_trainer.evaluation.summary import dial_positions, named_lists, summarise
from backlist_trainer.fitting.settings import DEFAULT_BUDGETS
from backlist_trainer.publishing.calibration import XS
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.training.comparison import make_splits
from common import parser, show
from datasets import load

USER_SETS = {
    "pnw": ("citeulike-a", "online-retail", "ml-100k"),
    "tfpgm": ("ml-100k", "ml-1m"),
    "mc-timesvd": ("ml-100k", "ml-1m"),
}


def session_trial(name: str, pool: int = 30) -> Predictions:
    bundle = Store(options.store).load(f"{name}-0")
    return Predictions.run(
        bundle, cases_for(bundle, read_dataset(options.data / name / "test.tsv.gz")[0].log), pool, "none"
    )


def honesty(title: str, predictions: Predictions) -> None:
    metrics, lists = (
        predictions.metrics,
        named_lists(predictions, "long_tail", 20, dial_positions(predictions, "long_tail", 20), baselines=False),
    )
    best = metrics.hits(lists[RELEVANCE_ONLY])
    for mode in MODES:
        lost = best.astype(float) - metrics.hits(lists[mode])
        allowed = DEFAULT_BUDGETS[mode].allowed_loss(best.mean()) + Z_95 * standard_error(lost, metrics.target_groups)
        show(f"{title}: {mode} loses, points", 100 * lost.mean(), at_most=100 * allowed)
    before = metrics.headline(lists[RELEVANCE_ONLY]).tail_share
    # Reranking a pool of 30 gained 8.4 points in NOVEL on ML-100K.
    for mode, least in (("balanced", 0.1), ("novel", 16.8 if title == "pnw, ml-100k" else 0.1)):
        gain = 100 * (metrics.headline(lists[mode]).tail_share - before)
        show(f"{title}: {mode} gains in tail share (from {100 * before:.1f}), points", gain, at_least=least)


def at_one_point(predictions: Predictions, scoring: Scoring) -> tuple[float, float]:
    """The gain in tail share and the popularity gap, at the last x that loses at most one point."""
    hit_rates = []
    for ranks in predictions.ranks(scoring, XS):
        hit_rates += (ranks < 20).mean(0).tolist()
        if hit_rates[-1] < hit_rates[0] - 0.01:
            break
    last = XS[np.flatnonzero(np.array(hit_rates) >= hit_rates[0] - 0.01)[-1]]
    before, after = map(predictions.metrics.everything, predictions.lists(scoring, 20, [1, last]))
    assert after.popularity_gap is not None
    return 100 * (after.tail_share - before.tail_share), after.popularity_gap


arguments = parser(__doc__)
arguments.add_argument("--chart", type=Path, help="draw Diginetica's frontier here, as docs/frontier.svg has it")
options = arguments.parse_args()
trials = {pool: session_trial("diginetica", pool) for pool in (30, 100)}
if options.chart:
    options.chart.write_text(svg(frontier_chart(Evaluation(summarise(trials[30], "the standard split"), trials[30]))))
gains = {
    (scoring, pool): at_one_point(predictions, scoring) for pool, predictions in trials.items() for scoring in SCORINGS
}
for (scoring, pool), (gain, gap) in gains.items():
    show(f"Diginetica, one point, {scoring}, pool {pool}: tail share gained (gap {gap:.3f})", gain)
show(
    "The best gain over the published rule's",
    max(gain for gain, _ in gains.values()) / gains["novelty", 30][0],
    at_least=4,
)
show(
    "PERSONALIZED cuts NOVELTY's gap by, %",
    100 * (1 - gains["personalized", 30][1] / gains["novelty", 30][1]),
    at_least=15,
)

honesty("srgnn, diginetica", trials[30])
honesty("srgnn, yoochoose1_64", session_trial("yoochoose1_64"))
for method, names in USER_SETS.items():
    for name in names:
        split = next(make_splits(load(options.data, name), "users"))
        bundle = split.train(method, {})
        honesty(f"{method}, {name}", Predictions.run(bundle, split.cases(bundle), 30, "all"))
