"""SR-GNN (Wu et al., AAAI 2019): a gated graph network over each session."""

from typing import TYPE_CHECKING

from backlist_trainer.fitting.method import Learner, Method, Task
from backlist_trainer.methods.srgnn.settings import SrgnnSettings

if TYPE_CHECKING:
    from backlist_trainer.fitting.worker import Worker


def _learner(task: Task, settings: SrgnnSettings, worker: "Worker") -> Learner:
    from backlist_trainer.methods.srgnn.fast import FastLearner
    from backlist_trainer.methods.srgnn.published import PublishedLearner

    learner = PublishedLearner if settings.variant == "published" else FastLearner
    return learner(task, settings, worker)


METHOD = Method("srgnn", "sessions", SrgnnSettings, _learner)
