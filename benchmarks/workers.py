"""Two Ray workers against one: the hit rate, the speed, and the bytes that a step exchanges as the catalogue grows."""

from backlist_trainer.cluster.connection import ray_session
from backlist_trainer.dataset.events import Dataset
from backlist_trainer.methods.registry import load_method
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run
from common import parser, show
from datasets import load
from simulated import simulated_log

TWO = Compute(workers=2, threads=1)


def plan(dataset: Dataset, name: str, **settings: object) -> Run:
    method = load_method(name)
    return Run.plan(dataset, method, method.settings.parse({"catch_up": False, **settings}))


options = parser(__doc__).parse_args()
with ray_session(None, 2):
    for name, data_set in (("srgnn", "diginetica"), ("pnw", "citeulike-a")):
        run = plan(load(options.data, data_set), name, terms=False)
        fits = [run.fit(compute) for compute in (Compute(threads=1), TWO)]
        one, two = (run.finish(fitted).bundle.manifest.measured.results["x=1"].hit_rate for fitted in fits)
        metric = "Hit@20" if name == "srgnn" else "Events found@20"
        show(
            f"{name}, {data_set}: {metric} on one worker ({100 * one:.2f}) and on two, points apart",
            100 * abs(one - two),
            at_most=0.3,
        )
        alone, together = (fitted.curve[-1].seconds for fitted in fits)
        show(
            f"{name}, {data_set}: speed of two single-thread workers over one",
            alone / together,
            at_least=1.5 if name == "srgnn" else 1,
        )
    # The same events and steps each time. A batch can touch no more rows than it has clicks, so the bytes level off.
    for name, batch in (("srgnn", 2048), ("pnw", 4096)):
        for items in (100_000, 1_000_000):
            run = plan(Dataset(simulated_log(100_000, items)), name, epochs=1, batch_size=batch)
            examples = (~run.task.held_out).sum() * (0.8 if name == "srgnn" else 1)
            sent = run.fit(TWO).curve[0].bytes_sent
            show(f"{name}, {items:,} items: MB that a worker sends in a step", sent / 1e6 / (examples / batch))
