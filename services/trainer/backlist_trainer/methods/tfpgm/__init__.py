"""TFPGM (Feng et al., 2021): ratings, user activity and item popularity in one graphical model."""

from typing import TYPE_CHECKING

from backlist_trainer.fitting.method import Learner, Method, Task
from backlist_trainer.methods.tfpgm.settings import TfpgmSettings

if TYPE_CHECKING:
    from backlist_trainer.fitting.worker import Worker


def _learner(task: Task, settings: TfpgmSettings, worker: "Worker") -> Learner:
    from backlist_trainer.methods.tfpgm.learner import TfpgmLearner

    return TfpgmLearner(task, settings, worker)


METHOD = Method("tfpgm", "users", TfpgmSettings, _learner, models_ratings=True)
