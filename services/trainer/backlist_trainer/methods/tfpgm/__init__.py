"""TFPGM (Feng et al., 2021): ratings, user activity and item popularity in one graphical model."""

from backlist_trainer.fitting.method import Method
from backlist_trainer.methods.tfpgm.learner import TfpgmLearner
from backlist_trainer.methods.tfpgm.settings import TfpgmSettings

METHOD = Method("tfpgm", "users", TfpgmSettings, TfpgmLearner, models_ratings=True)
