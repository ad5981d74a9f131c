"""Which column gets which role, and which rows count as interest."""

import numpy as np
import pytest

import backlist
from backlist.errors import InputError
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.readers.event_types import treatment
from support import command, ids
from trainer.readers.reading import START, frame, read, sessions_of, written

NAMES = {
    "ignore": "remove_from_cart CartRemove Product_Removed REMOVEFROMCART order.refunded item-returned wc-cancelled "
    "view_item_list Product_List_Viewed Promotion_Viewed view_promotion ad_impression unfavorite track_skipped",
    "dislike": "dislike item_disliked thumbsDown not-interested",
    "purchase": "purchase Order_Completed buy transaction checkout partially_refunded",
    "cart": "addtocart add_to_cart Product_Added begin_checkout Checkout_Started like wishlist",
    "view": "view view_item view_listing Product_Clicked select_item pv 3 Makeup_Remover Noise_Cancelling hair_removal",
}


@pytest.mark.parametrize("expected", NAMES)
def test_an_event_type_means_the_same_in_any_word_order(expected):
    assert {name: treatment(name, {}) for name in NAMES[expected].split()} == dict.fromkeys(
        NAMES[expected].split(), expected
    )


@pytest.mark.parametrize(
    "column",
    [
        {"what": ["view", "purchase", "cart_remove"]},
        {"order_status": ["completed", "partially refunded", "Refunded"]},
        {"transaction_type": ["sale", "sale", "return"]},
        {"is_returned": [False, False, True]},
        {"Cancelled at": [None, None, "2026-01-14"]},
        {"clicked": [1, 1, 0]},
        {"label": [1.0, 1.0, -1.0]},
    ],
    ids=lambda column: next(iter(column)),
)
def test_no_interest_is_found_in_whichever_column_says_it(column):
    assert read(frame(user="uuu", item="abc", **column))[0].item_ids == ["a", "b"]


def test_a_loans_return_and_a_products_kind_drop_nothing():
    events = frame(
        user="uuu", item="abc", return_date=["2026-01-14"] * 3, product_type=["Soap", "Cancelled stamps", "Soap"]
    )
    assert len(read(events)[0]) == 3


def test_an_orders_later_lines_share_its_customer_time_and_fate():
    events = frame(
        order_id="112233",
        customer_id=["u", None, "v", None, "w", None],
        sku="abcdef",
        date=["2026-01-13", None] * 3,
        status=["paid", None, "refunded", None, "paid", None],
        cancelled_at=[None] * 4 + ["2026-01-14", None],
    )
    log, reading = read(events)
    assert (sorted(log.item_ids), log.users.tolist(), reading.warnings) == (["a", "b"], [0, 0], [])


def test_a_visitor_stands_in_for_a_user_and_keeps_the_one_they_sign_in_as():
    log, _ = read(frame(userId=[None, "ann", None, "ann"], anonymousId="1123", item="abcd"))
    assert [log.user_ids[user] for user in log.users] == ["ann", "ann", "2", "ann"]


def test_user_zero_is_a_user_unless_it_is_all_guests():
    assert read(frame(user="001122", order_id="123456", item="abcdef"))[0].user_ids == ["0", "1", "2"]
    assert read(frame(user=[*"000012", "Guest"], order_id="1234567", item="abcdefg"))[0].user_ids == ["1", "2"]


def test_a_column_that_is_empty_at_first_keeps_its_role_and_an_empty_one_has_none(tmp_path):
    file = written(tmp_path, "session,user,time,item\n" + "s,,,a\n" * 30_000 + "t,ann,,b\n")
    log, reading = read(file)
    assert (len(log), log.user_ids, reading.columns["time"]) == (30_001, ["ann"], None)


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"date": "2026-01-13", "timestamp": START}, "timestamp"),
        ({"order_date": "2026-01-13 08:00", "ts": "2026-01-13 00:00:00"}, "order_date"),
        ({"birth_date": "1990-01-13", "Kaufdatum": "13.01.2026 08:00"}, "Kaufdatum"),
        ({"year": 2026, "month": 1, "day": 13}, "year-month-day"),
        ({"Tag": "2026-01-13", "time": "08:00"}, "time"),
    ],
)
def test_the_finest_column_of_event_times_is_the_time(columns, chosen):
    log, reading = read(frame(user="u", item="a").assign(**columns))
    assert (reading.columns[chosen], log.times[0]) == ("time", START - 8 * 3600 * (chosen == "year-month-day"))


def test_a_weight_counts_plays_unless_it_belongs_to_the_item():
    assert read(frame(user="uvw", artist="aab", weight=[10, 200, 30]))[1].columns["weight"] == "count"
    assert len(read(frame(user="uvw", item="aab", weight=[250, 250, 0]))[0]) == 3


@pytest.mark.parametrize(
    "cells",
    [
        ["a|b|c", "c|a", "b"],
        ["['a', 'b', 'c']", '["c","a"]', "['b']"],
        ["{a,b,c}", "{c,a}", "{b}"],
        ["a, b, c", "c, a", "b"],
    ],
)
def test_a_list_in_a_cell_is_several_events(cells):
    assert sessions_of(read(frame(session="123", item=cells))[0]) == [["a", "b", "c"], ["c", "a"], ["b"]]


def test_composite_ids_and_names_are_no_lists():
    for cells in (["shirt|S", "shirt|M", "hat|S", "hat|M"], ["red wine", "wine glass", "glass red"], ["7", "7.0", "x"]):
        assert read(frame(user="u" * len(cells), item=cells))[0].item_ids == cells


def test_lists_side_by_side_stay_in_step_and_a_row_of_nothing_else_is_a_basket():
    log, _ = read(frame(user="u", item_ids=[["b", "a"]], timestamp=[[START + 1, START]]))
    assert sessions_of(log) == [["a", "b"]]
    assert list(map(sorted, sessions_of(read([frame(items=[["a", "b"]]), frame(items=[["c", "d"]])])[0]))) == [
        ["a", "b"],
        ["c", "d"],
    ]


def test_lines_that_begin_with_a_users_id_are_no_baskets(tmp_path):
    log, _ = read(written(tmp_path, "0 5 1 2\n1 2 5\n2 1\n"))
    assert (log.user_ids, log.item_ids) == (["0", "1", "2"], ["5", "1", "2"])


@pytest.mark.parametrize(
    "bad", ["u,9.78E+12,1,2026-01-13", "u,a,good,2026-01-13", "u,a,1,0", "u,a,1,0001-01-01", "u,a,b,1,2026-01-13"]
)
def test_a_few_bad_rows_are_dropped_and_many_refuse_the_log(tmp_path, bad):
    rows = "user,item,rating,time\n" + "u,a,1,2026-01-13\n" * 100
    log, reading = read(written(tmp_path, rows + f"{bad}\n" * 2))
    assert (len(log), sum(reading.dropped.values()), reading.warnings) == (100, 2, [])
    assert "row 102" in reading.notes[0]
    with pytest.raises(InputError, match=r"row 102: .*10 of 110 rows"):
        read(written(tmp_path, rows + f"{bad}\n" * 10))


def test_one_event_in_the_future_does_not_move_the_window():
    events = frame(user="u" * 21, item=map(str, range(21)), time=START + 86_400 * np.array([*range(20), 200]))
    assert sorted(read(events, days=2.5)[0].item_ids) == ["17", "18", "19", "20"]


def test_warnings_come_first_and_event_types_can_be_overridden(tmp_path):
    rows = "".join(
        f"u{at % 3},{'' if at < 2 else 'a'},{at % 2 + 1},1990-01-0{at + 1},{at % 2 + 1}\n" for at in range(8)
    )
    file = written(tmp_path, "user,item,behavior,shipped_on,Menge\n" + rows)
    printed = command("inspect", file, "--event-type", "2=purchase").stdout.splitlines()
    warnings = " ".join(printed[:6])
    assert printed[0].startswith("warning: ")
    assert all(text in warnings for text in ("'time=shipped_on'", "'quantity=Menge'", "25% of the rows", "item=COLUMN"))
    assert "1 (3): view, 2 (3): purchase" in " ".join(printed)
    log, reading = read(file, event_types={"1": "ignore"}, columns="time=,quantity=")
    assert (len(log), len(reading.warnings)) == (3, 1)


def test_an_item_files_key_is_found_by_its_ids_but_never_by_its_index(tmp_path):
    events = frame(user="uuu", item="123")
    table = read_dataset(events, written(tmp_path, "sku,ref,title\nx,1,A\ny,2,B\nz,3,C\n"))[0].items
    assert table.ids == ["1", "2", "3"]
    with pytest.raises(InputError, match="--item-columns item=COLUMN"):
        read_dataset(events, written(tmp_path, ",sku\n1,x\n2,y\n3,z\n"))


def test_an_update_takes_the_key_that_the_model_has_and_does_not_guess(own_store):
    where = {"store": own_store.location, "model": "pnw"}
    update = backlist.update(changed_items=frame(sku="x", ID=["B0007"], shelf=["Cafe\u0301"]), **where)
    assert update.added_items == 0
    client = backlist.LocalClient(own_store.location)
    for shelf in ("Caf\u00e9", "Cafe\u0301"):
        assert ids(client.recommend("pnw", where={"shelf": shelf})) == ["B0007"]
    with pytest.raises(InputError, match="item=sku or --item-columns item=ID"):
        backlist.update(changed_items=frame(sku="x", ID="y", shelf="z"), **where)


def test_flags_of_state_are_no_genres():
    items = frame(item="ab", in_stock=[True, False], featured=[1, 0], taxable=[1, 1])
    assert "genres" not in read_dataset(frame(user="u", item="a"), items)[0].items.attributes


def test_a_large_shop_keeps_its_parents_ids_and_not_its_links_prose_or_second_keys():
    numbers = range(45_000)
    spellings = {"parent": "P{}", "image": "img/{}.png", "blurb": "Blurb {}"}
    columns = {name: [text.format(number // 2) for number in numbers] for name, text in spellings.items()}
    items = frame(item=[f"i{number}" for number in numbers], code=[f"C{number}" for number in numbers], **columns)
    assert list(read_dataset(frame(user="u", item=["i0"]), items)[0].items.attributes) == ["parent"]
