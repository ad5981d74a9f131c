import numpy as np
import pytest

from backlist.rpc.subjects import read_subjects
from backlist.v1.types_pb2 import Subject
from backlist_encoder.encoder import Encoder
from support import METHODS, SESSION, trained


@pytest.mark.parametrize("method", METHODS)
def test_history_and_session_reach_the_embedder_apart_and_are_seen_in_that_order(store, method):
    bundle = store.load(method)
    apart = Subject(history=[{"item_id": "?"}, {"item_id": SESSION[0]}], session=SESSION[1:])
    subjects, unknown = read_subjects(bundle, [apart, Subject(session=SESSION)])
    rows = bundle.catalogue.rows_of(SESSION).tolist()
    assert (subjects.history[0].tolist(), subjects.session[0].tolist(), unknown) == (rows[:1], rows[1:], [["?"], []])
    queries = Encoder(bundle).encode(subjects)
    assert queries.seen[0].tolist() == queries.seen[1].tolist() == rows
    assert queries.session_lengths.tolist() == [2, 3]


def test_to_a_session_model_without_users_a_history_is_the_start_of_the_session(dataset):
    encoder = Encoder(trained(dataset, "srgnn", epochs=1, know_users=False).bundle)
    subjects = [Subject(history=[{"item_id": SESSION[0]}], session=SESSION[1:]), Subject(session=SESSION)]
    np.testing.assert_allclose(*encoder.encode_messages(subjects)[0].embeddings.vectors, atol=1e-5)
