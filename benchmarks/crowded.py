"""A whole `train` alone on the machine, and beside a process that keeps one core busy."""

import subprocess
import sys
from tempfile import TemporaryDirectory

from common import backlist, parser, show
from datasets import events_file


def seconds_to_train(name: str) -> float:
    with TemporaryDirectory() as store:
        return backlist("train", events_file(options.data, name), "--store", store).seconds


options = parser(__doc__).parse_args()
for name in ("yoochoose-100k", "citeulike-a"):
    alone = seconds_to_train(name)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            crowded = seconds_to_train(name)
        finally:
            busy.kill()
    show(f"{name}: `train` beside a busy process, over {alone:.0f} s alone", crowded / alone, at_most=2.5)
