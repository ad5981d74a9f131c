"""The report's plain words: what each mode gains and costs, and what each figure means."""

from typing import NamedTuple

from backlist.bundle.metrics import RELEVANCE_ONLY, ListFigures, Results
from backlist.core.choices import MODES


class Explained(NamedTuple):
    """Holds a figure's title, its meaning, and its format."""

    title: str
    meaning: str
    style: str = "{:.3f}"


_SHARE = "{:.1%}"

# By table, and then by the key that `--json` has.
FIGURES = {
    "accuracy": {
        "hit_rate": Explained("Hits", "The share of the held-out events whose item was in the list.", "{:.2%}"),
        "mrr": Explained("MRR", "One over the place of a list's first hit. Higher is nearer the top.", "{:.2%}"),
        "ndcg": Explained("NDCG", "Hits weighed by their place, as a share of a perfect list's.", "{:.2%}"),
    },
    "reach": {
        "tail_share": Explained("Tail share", "The share of the slots that go to the long tail.", _SHARE),
        "tail_hit_rate": Explained(
            "Hits on tail items",
            "The share of the tail's held-out events that were found. Showing unwanted items cannot raise it.",
            _SHARE,
        ),
        "rare_half_share": Explained(
            "Less popular half", "The share of the slots that go to the less popular half of the items.", _SHARE
        ),
        "new_item_share": Explained("New items", "The share of the slots with items that have had no event.", _SHARE),
        "coverage": Explained("Coverage", "The share of the items that are in any list.", _SHARE),
        "well_shown_share": Explained("Shown five times", "The share of the items in at least five lists.", _SHARE),
        "gini": Explained("Gini", "0 if all items are shown equally often, and 1 if one item gets every slot."),
    },
    "novelty": {
        "unheard_share": Explained("Unheard of", "The share of the slots with items not known from elsewhere.", _SHARE),
        "unseen_share": Explained(
            "Outside the history", "The share of the slots with items new to the visitor.", _SHARE
        ),
        "min_max_novelty": Explained("Min-max novelty", "0 for the top bestseller, and 1 for the rarest item."),
        "mean_popularity": Explained("Mean popularity", "How many visitors had chosen a listed item.", "{:,.1f}"),
        "log_popularity": Explained("Log popularity", "The mean of that number's logarithm, to base 2."),
        "self_information": Explained("Self-information", "How surprising a listed item is, in bits."),
        "unpopularity": Explained("Unpopularity", "The share of the visitors who had not chosen a listed item."),
        "discounted_novelty": Explained("Discounted novelty", "The same, with the top of the list counting most."),
        "history_distance": Explained(
            "Distance from the history", "0 if the listed items are just like the visitor's."
        ),
        "popularity_gap": Explained("Popularity gap", "0 if the listed items are as rare as the visitor's own."),
        "redundancy": Explained("Redundancy", "1 if a list's items are all alike."),
        "intra_list_distance": Explained("Intra-list distance", "One minus the redundancy."),
        "sacrifice_ratio": Explained(
            "Sacrifice ratio", "The share of the hits lost, over the relative gain in tail share."
        ),
    },
}


def verdicts(results: Results) -> list[str]:
    """Returns a sentence on the most accurate lists, and one for each mode."""
    figures, best = results.results, results.results[RELEVANCE_ONLY]
    opening = f"The most accurate lists find {best.hit_rate:.1%} of what visitors went on to choose"
    if "popularity" in figures:
        opening += f", where a list of bestsellers finds {figures['popularity'].hit_rate:.1%}"
    opening += f". They give {best.tail_share:.0%} of their slots to the long tail."
    return [opening, *(f"{mode.upper()} {_verdict(best, figures[mode])}" for mode in MODES)]


def _verdict(best: ListFigures, mode: ListFigures) -> str:
    if mode.x == 1:
        return "gives those same lists: validation could not show that any change stays within its budget."
    lost = 1 - mode.hit_rate / best.hit_rate if best.hit_rate else 0.0
    cost = f"gives up {lost:.1%} of those hits" if lost >= 0.0005 else "loses no hits on these events"
    return (
        f"{cost}. The tail gets {mode.tail_share:.0%} of the slots, and the lists find {mode.tail_hit_rate:.1%} of its "
        f"events, against {best.tail_hit_rate:.1%}. They show {mode.coverage:.0%} of the catalogue, "
        f"against {best.coverage:.0%}."
    )
