"""SR-GNN on the two standard splits, through the commands that users run: accuracy, cost, the dial and the index."""

import json
from statistics import mean

from backlist.store import Store
from backlist_trainer.evaluation.holdout import cases_for
from backlist_trainer.readers.dataset import read_dataset
from common import backlist, parser, show
from datasets import show_pool_recalls

# The best published Hit@20 and MRR@20 on these test sets from clicks alone, rounded.
RECORDS = {"diginetica": (56.0, 19.5), "yoochoose1_64": (72.7, 32.6)}


def run(data_set: str, seed: int) -> tuple[float, float]:
    train, test = (str(options.data / data_set / f"{part}.tsv.gz") for part in ("train", "test"))
    model = f"{data_set}-{seed}"
    where = ("--store", options.store, "--model", model)
    if not options.trained:
        training = backlist(
            "train", train, "--method", "srgnn", *where, "--set=exclude_seen=none", f"--set=seed={seed}"
        )
        show(f"{model}: train, seconds", training.seconds, at_most=600)
        show(f"{model}: train, peak GB", training.gigabytes, at_most=3)
    evaluation = backlist("evaluate", test, *where, "--json")
    results = json.loads(evaluation.output)["results"]
    best, balanced = results["x=1"], results["balanced"]
    show(f"{model}: evaluate with the sweep of x, seconds", evaluation.seconds, at_most=30)
    show(f"{model}: Hit@20, %", 100 * best["hit_rate"])
    show(f"{model}: MRR@20, %", 100 * best["mrr"])
    show(f"{model}: Hit@20 of item-kNN, %", 100 * results["item-knn"]["hit_rate"])
    show(f"{model}: tail share at x = 1, %", 100 * best["tail_share"])
    show(
        f"{model}: BALANCED (x = {balanced['x']}) loses, points",
        100 * (best["hit_rate"] - balanced["hit_rate"]),
        at_most=1,
    )
    gain = 100 * (balanced["tail_share"] - best["tail_share"])
    show(f"{model}: BALANCED gains in tail share, points", gain, at_least=9 if data_set == "diginetica" else None)
    novel, aims = results["novel"], data_set == "diginetica"
    show(f"{model}: BALANCED lowers the Gini by", best["gini"] - balanced["gini"], at_least=0.07 if aims else None)
    show(f"{model}: NOVEL loses, points", 100 * (best["hit_rate"] - novel["hit_rate"]), at_most=5)
    gain = 100 * (novel["rare_half_share"] - best["rare_half_share"])
    show(f"{model}: NOVEL gains in the less popular half's share, points", gain, at_least=16 if aims else None)
    show(f"{model}: NOVEL lowers the Gini by", best["gini"] - novel["gini"], at_least=0.12 if aims else None)
    bundle = Store(options.store).load(model)
    show_pool_recalls(model, bundle, cases_for(bundle, read_dataset(test)[0].log).sample(1000).subjects)
    return 100 * best["hit_rate"], 100 * best["mrr"]


arguments = parser(__doc__)
arguments.add_argument("--sets", nargs="+", choices=RECORDS, default=list(RECORDS))
arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
arguments.add_argument("--trained", action="store_true", help="use the models that the store already has")
options = arguments.parse_args()
for name in options.sets:
    figures = zip(*(run(name, seed) for seed in options.seeds), strict=True)
    for metric, values, record in zip(("Hit@20", "MRR@20"), figures, RECORDS[name], strict=True):
        show(f"{name}: {metric}, mean of {len(values)} seeds, %", mean(values), at_least=record)
