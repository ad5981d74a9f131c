"""MC-TimeSVD (Liu and Wu): clusters of users from three sources, and a rating model in which old events fade."""

from typing import TYPE_CHECKING

from backlist_trainer.fitting.method import Learner, Method, Task
from backlist_trainer.methods.mc_timesvd.settings import McTimeSvdSettings

if TYPE_CHECKING:
    from backlist_trainer.fitting.worker import Worker


def _learner(task: Task, settings: McTimeSvdSettings, worker: "Worker") -> Learner:
    from backlist_trainer.methods.mc_timesvd.published import PerClusterLearner
    from backlist_trainer.methods.mc_timesvd.shared import SharedItemsLearner

    learner = PerClusterLearner if settings.variant == "published" else SharedItemsLearner
    return learner(task, settings, worker)


METHOD = Method("mc-timesvd", "users", McTimeSvdSettings, _learner, models_ratings=True)
