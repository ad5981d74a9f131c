"""Whether the gate lets ordinary nights through: a real log is cut at each of thirty midnights, and trained anew."""

from pathlib import Path
from tempfile import TemporaryDirectory

import backlist
from backlist_trainer.dataset.events import DAY
from common import parser, show
from datasets import load, write_log

NIGHTS = 30
# A data set, a method, and the days that each night's export reaches back.
SHOPS = {
    "retail-pnw": ("online-retail", "pnw", 90),
    "movielens-srgnn": ("ml-100k", "srgnn", 30),
    "movielens-tfpgm": ("ml-100k", "tfpgm", None),
    "movielens-mc-timesvd": ("ml-100k", "mc-timesvd", 60),
}

arguments = parser(__doc__)
arguments.add_argument("--shops", nargs="+", choices=SHOPS, default=list(SHOPS))
options = arguments.parse_args()
for shop in options.shops:
    name, method, days = SHOPS[shop]
    log, refused = load(options.data, name).log, 0
    assert log.times is not None
    with TemporaryDirectory() as folder:
        for night in range(-NIGHTS, 1):
            export = write_log(
                log.take(log.times < (log.times.max() // DAY + 1 + night) * DAY), Path(folder, "log.parquet")
            )
            release = backlist.train(export, method=method, store=Path(folder, "store"), days=days)
            if release.label is None:
                refused += 1
                print(f"{shop}, night {NIGHTS + night}: {'; '.join(release.objections)}", flush=True)
    show(f"{shop}: nights refused, of {NIGHTS}", refused, at_most=0)
