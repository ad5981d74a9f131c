"""PNW (Lo and Ishigaki, 2019): BPR in which each pair is weighted by how novel its items are to its user."""

from typing import TYPE_CHECKING

from backlist_trainer.fitting.method import Learner, Method, Task
from backlist_trainer.methods.pnw.settings import PnwSettings

if TYPE_CHECKING:
    from backlist_trainer.fitting.worker import Worker


def _learner(task: Task, settings: PnwSettings, worker: "Worker") -> Learner:
    from backlist_trainer.methods.common.interactions import Interactions
    from backlist_trainer.methods.pnw.fast import FastGmfLearner
    from backlist_trainer.methods.pnw.rescoring import RescoringLearner, RescoringTuned
    from backlist_trainer.methods.pnw.triples import PublishedGmfLearner

    data = Interactions(task, worker)
    gmf = PublishedGmfLearner if settings.variant == "published" else FastGmfLearner
    if settings.base == "gmf":
        return gmf(data, settings, task.tuned)
    tuned = RescoringTuned.starting_from(task.tuned)
    return RescoringLearner(gmf(data, settings, tuned.retrieval), tuned)


METHOD = Method("pnw", "users", PnwSettings, _learner)
