"""Made-up logs of any size. This needs only NumPy."""

import numpy as np

from backlist_trainer.dataset.events import EventLog

_TOPIC_SIZE, _SESSION_LENGTH, _SESSIONS_PER_USER = 100, 5, 10


def simulated_log(events: int, items: int, seed: int = 0) -> EventLog:
    """A user keeps to three topics and a session to one. Topics, and items within them, have a long tail."""
    random = np.random.default_rng(seed)
    sessions = np.arange(events, dtype=np.int32) // _SESSION_LENGTH
    session_count = int(sessions[-1]) + 1
    user_count = session_count // _SESSIONS_PER_USER
    users = random.permutation(session_count) % user_count
    favourites = (items // _TOPIC_SIZE * random.random((user_count, 3)) ** 1.5).astype(np.int32)
    topics = favourites[users, random.integers(3, size=session_count)][sessions]
    chosen = topics * _TOPIC_SIZE + (_TOPIC_SIZE * random.random(events) ** 2).astype(np.int32)
    users = users[sessions].astype(np.int32)
    ratings = (2 + users % 2 + chosen % 3 + random.normal(0, 0.6, events)).round().clip(1, 5).astype(np.float32)
    item_ids, user_ids = [f"i{item}" for item in range(items)], [f"u{user}" for user in range(user_count)]
    return EventLog(
        item_ids, user_ids, chosen, users, sessions, np.zeros(session_count, bool), 1.7e9 + np.arange(events), ratings
    )
