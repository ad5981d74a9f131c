"""Training examples a second on Diginetica, beside RecBole's SRGNN with the same threads."""

from backlist_trainer.dataset.cases import next_clicks
from backlist_trainer.methods.registry import load_method
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run
from common import parser, show
from datasets import session_examples
from recbole_race import recbole_rates


def ours(run: Run, compute: Compute) -> float:
    """Over a whole epoch, batch building included."""
    examples = len(next_clicks(run.task.log.take(~run.task.held_out).session_rows()[0])[0])
    return examples / run.fit(compute).curve[0].seconds


def main() -> None:
    dataset, _ = read_dataset(parser(__doc__).parse_args().data / "diginetica/train.tsv.gz")
    method = load_method("srgnn")
    run = Run.plan(dataset, method, method.settings.parse({"epochs": 1, "catch_up": False}))
    examples, items = session_examples(dataset.log, 20_000), len(dataset.log.item_ids)
    for threads in (2, 1):
        rate = ours(run, Compute(threads=threads))
        theirs = recbole_rates(examples, items, "--threads", threads, "--seconds", 5)["training"]
        show(f"{threads} thread(s): Backlist, examples a second", rate)
        show(f"{threads} thread(s): RecBole, examples a second", theirs)
        show(f"{threads} thread(s): ratio", rate / theirs, at_least=25)


if __name__ == "__main__":
    main()
