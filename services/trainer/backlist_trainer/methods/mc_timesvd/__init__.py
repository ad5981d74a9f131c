"""MC-TimeSVD (Liu and Wu): clusters of users from three sources, and a rating model in which old events fade."""

from backlist_trainer.fitting.method import Learner, Method, Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.mc_timesvd.published import PerClusterLearner
from backlist_trainer.methods.mc_timesvd.settings import McTimeSvdSettings
from backlist_trainer.methods.mc_timesvd.shared import SharedItemsLearner


def _learner(task: Task, settings: McTimeSvdSettings, worker: Worker) -> Learner:
    return (PerClusterLearner if settings.variant == "published" else SharedItemsLearner)(task, settings, worker)


METHOD = Method("mc-timesvd", "users", McTimeSvdSettings, _learner, models_ratings=True)
