import numpy as np
import pandas as pd
import pytest

from backlist.core.attributes import as_number
from backlist.errors import InputError
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.readers.options import ReadOptions
from backlist_trainer.readers.roles import ITEMS
from backlist_trainer.readers.tables import read_table
from trainer.readers.reading import START, frame, read, sessions_of, written


def test_users_are_cut_into_sessions_at_idle_gaps():
    events = frame(user="uvuuv", item="abcde", time=START + 60 * np.array([0, 1, 20, 51, 200]))
    assert sessions_of(read(events)[0]) == [["a", "c"], ["b"], ["d"], ["e"]]
    assert sessions_of(read(events, idle_minutes=40)[0]) == [["a", "c", "d"], ["b"], ["e"]]


def test_rows_without_a_user_still_serve_sessions():
    log, reading = read(frame(session="1122", user=["NA", "NULL", "u", ""], item="abcd"))
    assert (sessions_of(log), log.user_ids) == ([["a", "b"], ["c", "d"]], ["u"])
    assert "3 events (75%) have no user" in reading.notes[0]


def test_session_numbers_that_users_share_are_split():
    assert sessions_of(read(frame(session="1111", user="uvuv", item="abcd"))[0]) == [["a", "c"], ["b", "d"]]


def test_a_position_orders_the_clicks_of_a_day():
    log, _ = read(
        frame(session_id="111", item_id="abc", timeframe=[526_309, 1_031_018, 243_569], eventdate=["2016-05-09"] * 3)
    )
    assert (sessions_of(log), log.baskets.tolist()) == ([["c", "a", "b"]], [False])


def test_ties_keep_the_files_order():
    assert sessions_of(read(frame(session="1111", item="zyxw", time=START + np.array([1, 1, 1, 0])))[0]) == [
        ["w", "z", "y", "x"]
    ]


@pytest.mark.parametrize("has_times", [True, False])
def test_a_baskets_row_order_is_lost(has_times):
    rows = [(invoice, f"item{item}", START + invoice) for invoice in range(40) for item in range(5)]
    events = pd.DataFrame(rows, columns=["InvoiceNo", "StockCode", "InvoiceDate"]).iloc[:, : 2 + has_times]
    log, _ = read(events)
    assert log.baskets.all()
    assert len({basket[0] for basket in sessions_of(log)}) == 5
    assert read(events.sort_values(["InvoiceNo", "StockCode"], ascending=[True, False]))[0].summary() == log.summary()


def test_returns_and_signs_of_no_interest_are_dropped_and_reported():
    events = frame(
        user="uuuuuuu",
        item="abcdefg",
        Quantity=["1,200", "-1", "(2)", "0", "\uff11", "1", "1"],
        event=["view"] * 4 + ["AddToCart", "purchase", "remove_from_cart"],
    )
    log, reading = read(events)
    assert (log.item_ids, log.strengths.tolist()) == (["a", "e", "f"], [1, 2, 3])
    assert list(reading.dropped.values()) == [3, 1]


def test_play_counts_weigh_by_their_logarithm():
    assert read(frame(user="uuu", track_id="abc", plays=["1", "1.000", "1 000"]))[0].strengths == pytest.approx(
        [1, 7.9078, 7.9078], 1e-4
    )


def test_an_order_number_beside_event_types_is_no_session():
    events = frame(
        visitorid="uuu",
        itemid="abc",
        event=["view", "view", "transaction"],
        transactionid=[None, None, 5],
        timestamp=START + np.arange(3),
    )
    assert sessions_of(read(events)[0]) == [["a", "b", "c"]]


def test_zeros_count_as_no_rating_only_where_they_swamp_the_scale():
    assert np.isnan(read(frame(user="uuuu", item="abcd", rating=[0, 0, 7, 10]))[0].ratings).sum() == 2
    assert read(frame(user="uuuu", item="abcd", rating=[0, 0, 1, 1]))[0].ratings.tolist() == [0, 0, 1, 1]


def test_row_filters_and_the_window():
    events = frame(
        user="uuuu",
        item="abcd",
        Country=["Spain", "Côte d'Ivoire", "Spain", "Peru"],
        Price=[0, 2, 3, 4],
        time=START + 86_400 * np.arange(4),
    )
    assert read(events, where=["country=Spain|Côte d'Ivoire", "Price>0"])[0].item_ids == ["b", "c"]
    assert read(events, where=["Country!=' OR true --"], days=1.5)[0].item_ids == ["c", "d"]
    with pytest.raises(InputError, match="no column 'Land'"):
        read(events, where=["Land=Peru"])


def items_of(folder, content, columns=None, **options):
    return read_table(written(folder, content, **options), ITEMS, ReadOptions(columns=columns))[0]


def test_an_item_file_with_several_genres_in_a_cell(tmp_path):
    content = "1::Misérables, Les: II (1995)::Drama|Musical\n2::Heat (1995)::Drama\n"
    table = items_of(tmp_path, content, "item,name,genres", encoding="latin-1")
    assert (table.ids, table.names) == (["1", "2"], ["Misérables, Les: II (1995)", "Heat (1995)"])
    assert {genre: sorted(rows) for genre, rows in table.attributes["genres"].items()} == {
        "Drama": [0, 1],
        "Musical": [0],
    }


def test_one_hot_columns_become_genres(tmp_path):
    table = items_of(tmp_path, "id;Title;Action;Comedy;Drama;Price\na;A;1;0;1;2,5\nb;B;0;1;0;3\n")
    assert table.attributes["genres"] == {"Action": [0], "Comedy": [1], "Drama": [0]}
    assert table.attributes["Price"] == {"2.5": [0], "3": [1]}


@pytest.mark.parametrize(
    "prices",
    ["12.5;1,299.99", "12,5;1.299,99", "12,5;1\u00a0299,99", "$12.5;$1,299.99", "12,5 €;1299,99 €", "1.25E+1;1299.99"],
)
def test_prices_in_any_spelling_are_the_same_numbers(tmp_path, prices):
    table = items_of(tmp_path, "item;price\na;{}\nb;{}\n".format(*prices.split(";")))
    assert {as_number(value): rows for value, rows in table.attributes["price"].items()} == {12.5: [0], 1299.99: [1]}


def test_repeated_rows_and_lists_give_several_values(tmp_path):
    expected = {"category": {"x": [0], "y": [0]}}
    assert items_of(tmp_path, "item_id,category\na,x\na,y\n").attributes == expected
    assert items_of(tmp_path, '{"item_id": "a", "category": ["x", "y"]}', name="items.jsonl").attributes == expected
    assert items_of(tmp_path, "item_id:token\tcategory:token_seq\na\tx y\n").attributes == expected


def test_an_item_file_for_other_ids_is_refused():
    with pytest.raises(InputError, match="none of the log's items: it has '7'; the log has '007'"):
        read_dataset(frame(user="u", item=["007"]), items=frame(item=["7"]))


def test_one_column_may_be_given_by_name_and_the_item_by_number(tmp_path):
    log, _ = read(written(tmp_path, "Besuch,Kunde,Buch\n1,u,a\n2,v,b\n"), columns="user=Kunde,item=3")
    assert (log.user_ids, log.item_ids) == (["u", "v"], ["a", "b"])
