from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import pytest

from backlist.errors import InputError
from trainer.readers.reading import START, read, sessions_of

MOMENTS = [datetime.fromtimestamp(START + seconds, UTC) for seconds in (0, 1, 7 * 3600, 30 * 86_400)]
LAYOUTS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d %H:%M:%S",
    "%Y%m%d%H%M%S",
    "%d/%m/%Y %H:%M:%S",
    "%d.%m.%y %H:%M:%S",
    "%-m/%-d/%Y %-I:%M:%S %p",
    "%m/%d/%y %H:%M:%S",
    "%d-%b-%Y %H:%M:%S",
    "%B %d, %Y %I:%M:%S %p",
    "%a, %d %b %Y %H:%M:%S GMT",
]
SPELLINGS = {
    **{layout: lambda moment, layout=layout: moment.strftime(layout) for layout in LAYOUTS},
    **{
        f"{zeros} zeros": lambda moment, zeros=zeros: f"{moment.timestamp():.0f}" + "0" * zeros
        for zeros in (0, 3, 6, 9)
    },
    "a fraction": lambda moment: f"{moment.timestamp():.3f}",
    "a zone": lambda moment: moment.astimezone(timezone(timedelta(hours=5.5))).isoformat(),
    "a zone after a space": lambda moment: moment.astimezone(timezone(timedelta(hours=-8))).strftime(
        "%Y-%m-%d %H:%M:%S %z"
    ),
    "spreadsheet days": lambda moment: f"{moment.timestamp() / 86_400 + 25_569:.6f}",
}


def with_times(times, **options):
    return read(
        pd.DataFrame({"session": "s", "item": [f"i{at}" for at in range(len(times))], "time": times}), **options
    )[0]


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_times_in_order(name):
    log = with_times([SPELLINGS[name](moment) for moment in reversed(MOMENTS)])
    assert log.times.tolist() == [moment.timestamp() for moment in MOMENTS]
    assert sessions_of(log) == [["i3", "i2", "i1", "i0"]]


def test_a_date_and_a_clock_in_two_columns():
    assert read(pd.DataFrame({"user": "u", "item": "i", "Date": ["13/01/2026"], "Time": "08:00"}))[
        0
    ].times.tolist() == [START]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (
            ["01/02/2026 08:00", "03/04/2026 09:00"],
            "row 1.*'01/02/2026 08:00' is ambiguous.*--time-format '%d/%m/%Y %H:%M'",
        ),
        (["13/01/2026", "01/13/2026"], "mixed"),
        ([str(START), "soon"], "row 2: 'soon'"),
        (["17", "18"], "no plausible time.*position"),
        (["1900-01-01"], "implausible"),
        (["1.76829E+12"], "lost digits"),
    ],
)
def test_an_unclear_time_is_refused(times, message):
    with pytest.raises(InputError, match=message):
        with_times(times)


@pytest.mark.parametrize("time_format", ["%", "%q", "%é", "%Y%年"])
def test_a_wrong_time_format_is_named(time_format):
    with pytest.raises(InputError, match="is no strptime format"):
        with_times(["2026"], time_format=time_format)


def test_a_time_format_settles_an_ambiguous_date():
    assert with_times(["01/02/2026"], time_format="%m/%d/%Y").times.tolist() == [
        datetime(2026, 1, 2, tzinfo=UTC).timestamp()
    ]
    with pytest.raises(InputError, match="does not match"):
        with_times(["2026"], time_format="%m/%d/%Y")
