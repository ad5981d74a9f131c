"""Reruns the papers' experiments with the `published` variants, cut down to fit two cores, and prints their tables."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

import mc_timesvd
import novelty_sweep
import pnw
import tfpgm
from common import parser

PAPERS = {"novelty_sweep": novelty_sweep.run, "pnw": pnw.run, "tfpgm": tfpgm.run, "mc_timesvd": mc_timesvd.run}

arguments = parser(__doc__)
arguments.add_argument("--papers", nargs="+", choices=PAPERS, default=list(PAPERS))
options = arguments.parse_args()
for paper in options.papers:
    PAPERS[paper](options.data)
