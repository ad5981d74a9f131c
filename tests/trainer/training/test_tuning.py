"""What `tune` varies, and which trial wins."""

import pytest

from backlist.errors import InputError
from backlist_trainer.fitting.settings import DEFAULT_BUDGETS, Settings
from backlist_trainer.methods.registry import load_method
from backlist_trainer.training.tuning import ranked, search_space


def test_tune_takes_the_most_hits_on_tail_items_within_the_budget():
    figures = [(0.5, 0.492, 0.3), (0.499, 0.491, 0.4), (0.4, 0.395, 0.9)]
    trials = [
        dict(zip(("hit_rate", "balanced_hit_rate", "balanced_tail_hit_rate"), own, strict=True)) for own in figures
    ]
    assert ranked(trials, "tail", DEFAULT_BUDGETS["balanced"]) == [trials[1], trials[0], trials[2]]
    assert ranked(trials[::-1], "accuracy", DEFAULT_BUDGETS["balanced"]) == trials


def test_tune_tries_the_defaults_first_and_leaves_given_settings_alone():
    choices = search_space(load_method("pnw").settings(), {"strength": 1}, "tail")
    assert choices["dimensions"] == [192, 96, 384]
    assert not {"strength", "pool"} & choices.keys()


def test_a_method_that_declares_no_search_has_only_a_reranked_pool_to_tune():
    assert search_space(Settings(scoring="novelty"), {}, "tail") == {"pool": [30, 60, 100]}
    with pytest.raises(InputError, match="every setting"):
        search_space(Settings(), {}, "tail")
