"""Ray is told not to report before it loads, on every path. Here it never gets to load."""

import os
import socket

import pytest

from support import python

CODE = """
import os, sys
from backlist_trainer.cluster import connection, jobs
import backlist_trainer.training.tuning

def stop_at_ray(event, details):
    if event == "import" and details[0].partition(".")[0] == "ray":
        print(os.environ["RAY_USAGE_STATS_ENABLED"], os.environ["RAY_USAGE_STATS_REPORT_URL"])
        raise KeyboardInterrupt

sys.addaudithook(stop_at_ray)
before = dict(os.environ)
try:
    {}
except KeyboardInterrupt:
    print("ray" in sys.modules, os.environ == before)
"""


@pytest.mark.parametrize(
    "call",
    [
        "with connection.ray_session(None, 1): pass",
        "with connection.ray_session(ADDRESS, 1): pass",
        "jobs.submit(ADDRESS, [], {}, print, print)",
    ],
)
def test_usage_reports_are_off_when_ray_loads_and_the_environment_is_put_back(call):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with socket.create_server(("127.0.0.1", 0)) as own:
        code = CODE.format(call.replace("ADDRESS", f"'127.0.0.1:{own.getsockname()[1]}'"))
        assert python(code, env=environment).split() == ["0", "disabled", "False", "True"]
