import re
import subprocess

import pandas as pd

import backlist
from support import CHROMIUM_FLAGS, program


def test_the_report_works_offline_and_keeps_names_as_text(shop, tmp_path):
    items = pd.read_csv(shop / "items.csv")
    items["name"] = "<img src=x onerror=alert(1)></svg>{{7*7}} $x$ " + items["name"]
    page = tmp_path / "report.html"
    release = backlist.train(
        shop / "train.csv", method="mc-timesvd", items=items, store=tmp_path, report=page, settings={"catch_up": False}
    )
    assert not re.search(r'<(script|link|img|iframe)|href="(?!#)|url\((?!#)', page.read_text())
    flags = ["--headless", *CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run(
        [program("chromium", "your system's packages"), *flags, "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert shown.count("<svg") == 4
    assert "<img" not in shown
    assert "&lt;img src=x onerror=alert(1)&gt;&lt;/svg&gt;{{7*7}} $x$ " in shown
    assert all(text in shown for text in ("latest events held out", "Item-kNN", "Tail items", "Long histories", "RMSE"))
    opening, results = shown[: shown.index("<table")], release.trained.bundle.manifest.measured.results
    assert f"NOVEL gives up {1 - results['novel'].hit_rate / results['x=1'].hit_rate:.1%} of those hits" in opening
    assert f"The tail gets {results['novel'].tail_share:.0%} of the slots" in opening
    assert re.search(rf"(?s)Gini <small[^>]*>0 if all items.*?{results['novel'].gini:.3f}", shown)
