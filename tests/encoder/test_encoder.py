import numpy as np
import pytest

from backlist.rpc.converters import read_subjects
from backlist.v1.types_pb2 import Subject
from backlist_encoder.encoder import Encoder
from support import METHODS, SESSION


@pytest.mark.parametrize("method", METHODS)
def test_history_and_session_reach_the_embedder_apart_and_count_in_that_order(store, method):
    bundle = store.load(method)
    apart = Subject(history=[{"item_id": "?"}, {"item_id": SESSION[0]}], session=SESSION[1:])
    subjects, unknown = read_subjects(bundle, [apart, Subject(session=SESSION)])
    rows = bundle.catalogue.rows_of(SESSION).tolist()
    assert (subjects.history[0].tolist(), subjects.session[0].tolist(), unknown) == (rows[:1], rows[1:], [["?"], []])
    queries = Encoder(bundle).encode(subjects)
    assert queries.seen[0].tolist() == queries.seen[1].tolist() == rows
    np.testing.assert_allclose(*queries.embeddings.vectors, atol=1e-5)
