"""SR-GNN (Wu et al., AAAI 2019): a gated graph network over each session."""

from backlist_trainer.fitting.method import Learner, Method, Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.srgnn.fast import FastLearner
from backlist_trainer.methods.srgnn.published import PublishedLearner
from backlist_trainer.methods.srgnn.settings import SrgnnSettings


def _learner(task: Task, settings: SrgnnSettings, worker: Worker) -> Learner:
    return (PublishedLearner if settings.variant == "published" else FastLearner)(task, settings, worker)


METHOD = Method("srgnn", "sessions", SrgnnSettings, _learner)
