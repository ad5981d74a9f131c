"""PNW (Lo and Ishigaki, 2019): BPR in which each pair is weighted by how novel its items are to its user."""

from backlist_trainer.fitting.method import Learner, Method, Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.pnw.fast import FastGmfLearner
from backlist_trainer.methods.pnw.reranking import RerankingLearner
from backlist_trainer.methods.pnw.settings import PnwSettings
from backlist_trainer.methods.pnw.triples import PublishedGmfLearner


def _learner(task: Task, settings: PnwSettings, worker: Worker) -> Learner:
    data = Interactions(task, worker)
    gmf = PublishedGmfLearner if settings.variant == "published" else FastGmfLearner
    if settings.base == "gmf":
        return gmf(data, settings, task.tuned)
    return RerankingLearner(gmf(data, settings, task.tuned.get("retrieval", {})), task.tuned)


METHOD = Method("pnw", "users", PnwSettings, _learner)
