"""Runs every benchmark, each in a process of its own, and then lists the targets that were missed."""

import subprocess
import sys
from pathlib import Path

from common import parser

# In this order, since the first trains the models that later ones use.
WITH_DATA = (
    "sessions",
    "training_speed",
    "serving",
    "dial",
    "users",
    "terms",
    "pasts",
    "updates",
    "storefront",
    "nights",
    "workers",
    "crowded",
    "interfaces",
    "metrics_check",
    "against_release",
)
WITHOUT_DATA = ("reading", "growth", "heavy_callers")

choices = parser(__doc__)
choices.add_argument("names", nargs="*", help=f"run only these, of {', '.join((*WITH_DATA, *WITHOUT_DATA))}")
options, missed = choices.parse_args(), []
for name in options.names or (*WITH_DATA, *WITHOUT_DATA):
    print(f"\n== {name}", flush=True)
    arguments = ["--data", options.data, "--store", options.store] if name in WITH_DATA else []
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout is not None
        for line in process.stdout:
            print(line, end="", flush=True)
            missed += [line] * ("MISSED" in line)
    missed += [f"{name} failed\n"] * bool(process.returncode)
print("\n== Missed\n" + ("".join(missed) or "nothing"))
sys.exit(bool(missed))
