import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from backlist_trainer.dataset.events import NONE
from backlist_trainer.dataset.pasts import Pasts, returns, wants_only_new
from backlist_trainer.fitting.method import Task
from backlist_trainer.readers.dataset import read_dataset

# User, session, item and second. So few seconds make sessions overlap and tie.
rows = st.lists(st.tuples(st.sampled_from(["a", "b", None]), *(st.integers(0, most) for most in (5, 6, 9))), min_size=2)


def log_of(events):
    table = pd.DataFrame(events, columns=["user", "session", "item", "time"])
    return read_dataset(table.assign(time=table.time + 1_700_000_000))[0].log


@given(rows)
def test_a_past_is_all_that_its_user_did_before_the_session_began(events):
    log = log_of([("a", 0, 0, 0), *events])
    pasts = Pasts.of(log)
    for event, user in enumerate(log.users):
        begins = log.times[log.sessions == log.sessions[event]].min()
        expected = [at for at in range(len(log)) if log.users[at] == user != NONE and log.times[at] < begins]
        past = pasts.events[pasts.starts[event] : pasts.stops[event]]
        assert sorted(past) == expected
        assert list(log.times[past]) == sorted(log.times[past])


def test_a_users_sessions_go_to_one_worker(dataset):
    log = dataset.log
    shards = [Task(log, log.items < 0, with_pasts=True).shard("sessions", rank, 3).log for rank in range(3)]
    assert sum(map(len, shards)) == len(log)
    for column in ("users", "sessions"):
        assert sum(len(set(getattr(shard, column))) for shard in shards) == len(set(getattr(log, column)))


def test_a_view_and_a_purchase_in_one_visit_are_no_return():
    log = log_of([("a", 0, 1, 0), ("a", 0, 1, 1), ("b", 1, 1, 2), ("a", 2, 2, 3), ("a", 2, 1, 4)])
    assert returns(log).tolist() == [False, False, False, False, True]
    assert not wants_only_new(log)
    assert wants_only_new(log_of([("a", 0, 1, 0), ("a", 0, 2, 1), ("b", 1, 1, 2), ("a", 2, 3, 3)]))
