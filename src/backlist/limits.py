"""Holds the API's defaults and limits. The protos state the same numbers."""

from backlist.errors import InputError

DEFAULT_COUNT = 20
DEFAULT_STORE = "backlist-store"
DEFAULT_MODEL = "default"
DEFAULT_LABEL = "stable"
CANARY_LABEL = "canary"
DEFAULT_CANARY_SHARE = 0.1
RANKER_PORT = 50051
ENCODER_PORT = 50052

MAX_ATTRIBUTES = 100
MAX_BATCH = 1_000
MAX_BATCH_ITEMS = 100_000
MAX_CAPS = 10
MAX_COUNT = 1_000
MAX_FILTER_IDS = 100_000
MAX_PAGED_ITEMS = 10_000
MAX_PINS = 100
MAX_POOL = 5_000
MAX_REQUEST_BYTES = 16 * 2**20
MAX_REQUEST_MESSAGES = 1_000_000
MAX_REQUEST_STRINGS = 2_000_000
MAX_RESPONSE_BYTES = 64 * 2**20
MAX_SEARCH_CHARACTERS = 200
MAX_SUBJECT_EVENTS = 10_000

RESPONSE_TOO_LARGE = f"the response is over the limit of {MAX_RESPONSE_BYTES // 2**20} MiB: send smaller batches"


def check_size(what: str, size: int, limit: int) -> None:
    """Raises InputError if there are more of `what` than the limit allows."""
    if size > limit:
        raise InputError(f"{size:,} {what} are over the limit of {limit:,}")
