"""Reading, sorting and cutting into sessions: 3 and 30 million made-up events, in random order, with ISO times."""

import json
import math
from pathlib import Path
from tempfile import TemporaryDirectory

from backlist_trainer.readers.sql import literal, workspace
from common import backlist, show

with TemporaryDirectory() as folder:
    runs = {}
    for events in (3_000_000, 30_000_000):
        file = Path(folder, "events.csv")
        with workspace() as space:
            # Three or four events to a visit, and three visits to a user.
            space.run(
                f"""COPY (
                    SELECT 'u' || visit // 3 AS user_id,
                        214500000 + floor(50000 * pow(hash(n) / 2 ^ 64, 3))::INT AS item_id,
                        strftime(
                            make_timestamp_ms((1.4e12 + hash(visit) % 15e9 + n % 7 * 50000)::BIGINT),
                            '%Y-%m-%dT%H:%M:%S.%gZ'
                        ) AS time
                    FROM (SELECT range * 7919 % {events} AS n, n * 2 // 7 AS visit FROM range({events}))
                ) TO {literal(str(file))}"""
            )
        runs[events] = run = backlist("inspect", file, "--json")
        facts = json.loads(run.output)
        assert facts["events"] == events
        show(f"{events:,} events, {facts['sessions']:,} sessions: seconds", run.seconds, at_most=60)
        show(f"{events:,} events: peak GB", run.gigabytes, at_most=4)
    (few, small), (many, large) = runs.items()
    sort = many * math.log(many) / (few * math.log(few))
    show("Growth in time", large.seconds / small.seconds, at_most=sort)
    show("Growth in memory", large.gigabytes / small.gigabytes, at_most=sort)
