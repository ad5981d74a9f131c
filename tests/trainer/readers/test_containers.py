"""Nested JSON, archives, workbooks, partitions and Delta tables."""

import gzip
import io
import json
import zipfile

import deltalake
import pandas as pd
import pytest

from backlist.errors import InputError
from support import python
from trainer.readers.reading import START, frame, read, sessions_of, written

EVENTS = frame(user="uuv", item="abc", time=[START, START + 1, START + 2])


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in members.items():
            archive.writestr(name, own)
    return content.getvalue()


def test_tracking_events_give_their_one_item_or_their_list(tmp_path):
    shared = {"anonymousId": "u", "timestamp": START}
    content = lines(
        {**shared, "event": "Page Viewed"},
        {**shared, "event": "Product Viewed", "properties": {"product_id": 7, "sku": "x"}},
        {**shared, "event": "Product List Viewed", "properties": {"products": [{"product_id": "9"}]}},
        {**shared, "event": "Order Completed", "properties": {"products": [{"product_id": "7"}, {"product_id": "8"}]}},
    )
    log, reading = read(written(tmp_path, gzip.compress(content.encode()), "part-0"))
    assert sorted(zip([log.item_ids[item] for item in log.items], log.types.tolist(), strict=True)) == [
        ("7", 1),
        ("7", 3),
        ("8", 3),
    ]
    assert not reading.warnings


def test_lists_within_lists_are_read_from_json_and_from_parquet(tmp_path):
    orders = [
        {"id": order, "customer": {"id": "u"}, "line_items": [{"sku": sku} for sku in skus]}
        for order, skus in enumerate(("ab", "c"))
    ]
    file = written(tmp_path, json.dumps({"orders": orders}, indent=1), "orders.json")
    assert list(map(sorted, sessions_of(read(file)[0]))) == [["a", "b"], ["c"]]
    pd.DataFrame([{"session": 1, "events": [{"aid": 5, "ts": START + 1}, {"aid": 4, "ts": START}]}]).to_parquet(
        tmp_path / "part"
    )
    assert sessions_of(read(tmp_path / "part")[0]) == [["4", "5"]]


def test_a_cut_last_line_and_a_key_that_one_file_lacks_lose_nothing_else(tmp_path):
    first = written(tmp_path, lines(*[{"session": 1, "item": "a"}] * 30) + '{"session": 1, "it', "a.jsonl")
    log, reading = read([first, written(tmp_path, lines({"session": 2, "user": "u", "item": "b"}), "b.jsonl")])
    assert (len(log), log.user_ids, reading.dropped) == (31, ["u"], {"a malformed row": 1})


def test_partitions_are_columns_below_the_folder_that_was_given(tmp_path):
    (table := tmp_path / "user=nobody" / "events").mkdir(parents=True)
    EVENTS.assign(event=["view", "add to cart", "impression"], user=["u/1", None, "v"], session=1).to_parquet(
        table, partition_cols=["event", "user"]
    )
    for data in (table, sorted(table.rglob("*.parquet"))):
        log, _ = read(data)
        assert (log.item_ids, log.types.tolist(), log.user_ids) == (["a", "b"], [1, 2], ["u/1"])


def test_a_delta_table_is_read_as_its_own_library_reads_it(tmp_path):
    deltalake.write_deltalake(tmp_path, EVENTS.assign(day="a b"), partition_by=["user", "day"])
    deltalake.write_deltalake(tmp_path, EVENTS.assign(item=list("def"), day="a b"), mode="append")
    (table := deltalake.DeltaTable(tmp_path)).delete("item = 'a'")
    table.create_checkpoint()
    table.delete("user = 'v'")
    expected = table.to_pandas(engine="datafusion")
    (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    log, _ = read(tmp_path)
    assert (sorted(log.item_ids), log.user_ids) == (sorted(expected["item"]), ["u"]) == (["b", "d", "e"], ["u"])
    written(
        tmp_path / "_delta_log", lines({"add": {"path": "x", "deletionVector": {"cardinality": 1}}}), f"{4:020}.json"
    )
    with pytest.raises(InputError, match="deletion vectors"):
        read(tmp_path)


def test_a_workbook_keeps_ids_and_times_over_its_sheets_and_in_a_zip(tmp_path):
    events = EVENTS.assign(item=["007", 9780306406157, 12], time=pd.to_datetime(EVENTS.time, unit="s"))
    with pd.ExcelWriter(file := tmp_path / "events.xlsx") as workbook:
        frame(note=["About this export"]).to_excel(workbook, sheet_name="Notes")
        events[:2].to_excel(workbook, sheet_name="First", startrow=2, index=False)
        events[2:].to_excel(workbook, sheet_name="Second", index=False)
    for data in (
        file,
        written(tmp_path, zipped(**{"a/events.xlsx": file.read_bytes(), "__MACOSX/x": "", "README": ""}), "a.zip"),
    ):
        log, _ = read(data)
        assert (log.item_ids, log.times.tolist()) == (["007", "9780306406157", "12"], EVENTS.time.tolist())
    with pytest.raises(InputError, match="one data file, and has a, b"):
        read(written(tmp_path, zipped(a="", b=""), "two.zip"))


def test_a_zip_bomb_and_deep_json_are_refused_within_little_memory(tmp_path):
    written(tmp_path, zipped(**{"events.csv": b"0" * 2**28}), "bomb.zip")
    written(tmp_path, '{"item": ' + "[" * 10**7, "deep.json")
    written(tmp_path, lines({"user": 1, "item": 1}) + '{"item":' * 10**6, "deep.jsonl")
    printed = python(f"""
import resource, psutil
from pathlib import Path
from backlist.errors import InputError
from backlist_trainer.readers.dataset import read_dataset
room = psutil.Process().memory_info().data + 200 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (room, room))
for file in sorted(Path({str(tmp_path)!r}).iterdir()):
    try:
        read_dataset(file)
    except InputError as error:
        print(error)
""")
    assert [line.split(" ", 1)[1][:24] for line in printed.splitlines()] == [
        "would unpack to 256 MiB,",
        *["is nested deeper than th"] * 2,
    ]
