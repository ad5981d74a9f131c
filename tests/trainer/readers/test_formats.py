import gzip
import io
import json

import pandas as pd
import pytest

import backlist
from backlist.errors import InputError
from support import command
from trainer.readers.reading import START, read, sessions_of, written

CLEAN = f"""user_id,item_id,rating,timestamp
ann,007,4.5,{START}
ann,Crème brûlée,3,{START + 1}
bob,7,2,{START + 2}
bob,NA,5,{START + 3}
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"item_id": str}, keep_default_na=False)


def check(log):
    assert sessions_of(log) == [["007", "Crème brûlée"], ["7", "NA"]]
    assert (log.user_ids, log.ratings.tolist(), (log.times - START).tolist()) == (
        ["ann", "bob"],
        [4.5, 3, 2, 5],
        [0, 1, 2, 3],
    )


TEXTS = {
    **{f"separated by {separator!r}": CLEAN.replace(",", separator) for separator in (",", ";", "\t", "|", "::", ", ")},
    "spaces": CLEAN.replace("Crème brûlée", '"Crème brûlée"').replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace("4.5", "4,5"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "title rows": "Export of item ratings, January\n\nsep=,\n" + CLEAN,
    "empty rows": "\n" + HEADER + "\n,,,\n".join(ROWS) + " \n",
    "a total below": CLEAN + "4 rows\n",
    "a repeated header": HEADER + "".join(ROWS[:2]) + HEADER + "".join(ROWS[2:]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "other spellings": "Customer ID,StockCode,Book-Rating,TIME\n" + "".join(ROWS),
    "recbole": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n" + "".join(ROWS).replace(",", "\t"),
    "an index column": FRAME.to_csv(),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it(tmp_path, name):
    check(read(written(tmp_path, TEXTS[name]))[0])


def test_other_containers(tmp_path):
    lines = FRAME.to_json(orient="records", lines=True)
    FRAME.to_parquet(tmp_path / "it's [a] *.parquet")
    (tmp_path / "parts").mkdir()
    parts = [written(tmp_path / "parts", HEADER + "".join(rows), f"{rows[0][0]}.csv") for rows in (ROWS[:2], ROWS[2:])]
    written(tmp_path / "parts", "", "_SUCCESS")
    for data in (
        FRAME,
        FRAME.assign(timestamp=pd.to_datetime(FRAME.timestamp, unit="s", utc=True).dt.tz_convert("Asia/Tokyo")),
        tmp_path / "it's [a] *.parquet",
        written(tmp_path, lines, "events.jsonl", "utf-8-sig"),
        written(tmp_path, gzip.compress(lines.encode()), "events.jsonl.gz"),
        written(tmp_path, gzip.compress(CLEAN.encode()), "events.csv.gz"),
        parts,
        tmp_path / "parts",
    ):
        check(read(data)[0])


def test_a_late_accent_in_a_large_file_is_kept(tmp_path):
    log, _ = read(written(tmp_path, "user,item\n" + "someone,something\n" * 300_000 + "ann,café\n", encoding="cp1252"))
    assert log.item_ids == ["something", "café"]


def test_whole_numbers_in_a_float_column_are_plain_ids():
    assert read(pd.DataFrame({"user": [17850, None], "session": [1, 1], "item": [1, 2]}))[0].user_ids == ["17850"]


@pytest.mark.parametrize("columns", ["user,item,rating,time", "item=2,user=1,rating=3,time=4"])
@pytest.mark.parametrize("header", ["", HEADER])
def test_named_columns_lose_no_first_row_and_add_none(tmp_path, header, columns):
    check(read(written(tmp_path, header + "".join(ROWS)), columns=columns)[0])


def test_columns_with_unusual_names(tmp_path):
    file = written(tmp_path, 'Kunde,"Art. ""Nr""",Note,Zeit\n' + "".join(ROWS))
    check(read(file, columns="user=kunde,item=Art. Nr,rating=Note,time=Zeit")[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("".join(ROWS), r"(?s)no item column.*--columns user,item.*ann,007"),
        ("user_id,member_id,item_id\na,b,c\n", r"(?s)--columns user=user_id or --columns user=member_id.*a,b,c"),
        ("item_id,price\na,1\n", "neither a user nor a session"),
        ("", "is empty"),
        (HEADER, "no events"),
        (HEADER + 'ann,"open,1,2\n' + "".join(ROWS), "never closed"),
        (CLEAN + f"ann,a,b,4,{START}\n" * 2, "row 6: the row has more cells than the header"),
        (CLEAN + "a,b,c,d,e,f,g,h\n", "line 6"),
        (CLEAN.replace("4.5", "great"), "row 2: the rating 'great'"),
        (CLEAN.replace("007", "9.78031E+12"), "lost digits"),
    ],
)
def test_an_unclear_file_gets_a_message_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9]),
        ("a.parquet", b"text"),
        ("a.jsonl", b'{"item": '),
        ("a.xlsx", b"PK"),
    ],
)
def test_a_broken_container_is_named(tmp_path, name, content):
    with pytest.raises(InputError, match=name):
        read(written(tmp_path, content, name))


def test_inspect_reports_what_was_read(tmp_path):
    file = written(tmp_path, CLEAN + "bob,,1,\n")
    facts = json.loads(command("inspect", file, "--json").stdout)
    assert [facts[name] for name in ("rows", "events", "items", "users", "sessions")] == [5, 4, 4, 2, 2]
    assert facts["dropped"] == {"empty, or no item": 1}
    assert facts["columns"]["timestamp"] == "time"
    assert facts["time_range"]["first"] == "2026-01-13T08:00:00+00:00"
    assert "too little data" in command("inspect", file).stdout


def test_odd_ids_stay_distinct_from_file_to_response(tmp_path):
    odd = [
        "007",
        "7",
        "7.0",
        "NA",
        "null",
        "12345678901234567890",
        "12345678901234567891",
        "书",
        "a,b",
        "=1+1",
        "'; DROP TABLE events; --",
    ]
    rows = [(f"u{user}", item) for user in range(30) for item in (odd * 2)[user % 11 : user % 11 + 5]]
    pd.DataFrame(rows, columns=["user", "item"]).to_csv(tmp_path / "odd.csv", index=False)
    backlist.train(tmp_path / "odd.csv", store=tmp_path / "store", settings={"epochs": 1})
    answer = backlist.LocalClient(tmp_path / "store").recommend(session=["007"], exclude_seen="none")
    assert sorted(item.id for item in answer.items) == sorted(odd)
