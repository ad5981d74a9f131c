"""`--workers 2` with no cluster given, and with none of the settings that would make it safe."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from backlist.store import Store
from support import BACKLIST, started


def test_a_private_cluster_stays_on_loopback_and_reports_to_nobody(shop, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_", "ORT_"))}
    arguments = (
        "train",
        shop / "train.csv",
        "--method=tfpgm",
        "--workers=2",
        "--store",
        tmp_path / "store",
        "--set=catch_up=false",
    )
    addresses, heads = set(), {}
    with started(*BACKLIST, *arguments, env={**environment, "HOME": str(tmp_path)}) as process:
        for _ in range(1000):
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.3)
                break
            with suppress(psutil.Error):
                for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                    addresses |= {
                        address.ip for one in member.net_connections() for address in (one.laddr, one.raddr) if address
                    }
                    # The environment reads as empty while the program is still being loaded.
                    if member.name() == "gcs_server" and (variables := member.environ()):
                        heads = variables
                        has_bootstrap_file = Path(heads["HOME"], "ray_bootstrap_config.yaml").exists()
                        heads |= {"bootstrap": has_bootstrap_file}
    assert process.returncode == 0
    assert {address.removeprefix("::ffff:") for address in addresses} - {"::1"} == {"127.0.0.1"}
    assert (heads["RAY_USAGE_STATS_ENABLED"], heads["RAY_USAGE_STATS_REPORT_URL"], heads["bootstrap"]) == (
        "0",
        "disabled",
        True,
    )
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()
    assert Store(tmp_path / "store").load("default").manifest.measured.curve[0].bytes_sent > 0
