import numpy as np

from backlist_trainer.experiments.verdict import judge

EVEN = (0.5, 0.5)


def visitors(random, count, lift=0.0, shares=EVEN):
    """Visitors differ widely in how many lists they see, and in how readily they click."""
    arms, lists = random.choice(len(shares), count, p=shares), 1 + random.negative_binomial(0.5, 0.1, count)
    chances = random.beta(1, 9, count) * np.where(arms == 1, 1 + lift, 1)
    return arms, random.binomial(lists, np.minimum(chances, 1)), lists


def test_about_one_test_in_twenty_finds_a_difference_that_is_not_there():
    random = np.random.default_rng(0)
    for shares in (EVEN, (0.5, 0.25, 0.25)):
        verdicts = [judge(*visitors(random, 8000, shares=shares), shares, 0.3) for _ in range(400)]
        assert sum(verdict.state == "decided" for verdict in verdicts) >= 395
        assert 0.025 < np.mean([set(verdict.outcomes) != {"no difference"} for verdict in verdicts]) < 0.08


def test_a_lift_is_found_with_the_visitors_that_were_asked_for():
    random = np.random.default_rng(0)
    early = judge(*visitors(random, 5000, 0.1), EVEN, 0.1)
    assert (early.state, early.outcomes) == ("too early", [])
    outcomes = []
    for _ in range(60):
        everyone, count = visitors(random, 3 * early.needed_visitors, 0.1), 5000
        while (verdict := judge(*(own[:count] for own in everyone), EVEN, 0.1)).state == "too early":
            count = verdict.needed_visitors
        outcomes += verdict.outcomes
    assert 0.8 <= outcomes.count("better") / 60 < 1


def test_a_split_that_is_off_gets_no_verdict():
    random = np.random.default_rng(0)
    assert judge(*visitors(random, 50_000, 0.5, (0.52, 0.48)), EVEN, 0.1).state == "uneven split"
    assert judge(*visitors(random, 10), EVEN, 0.1) == ("too early", None, [])
