"""Declares every Prometheus metric. Labels hold names from the store, never text from a request."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_VERSION = ("model", "version")

REQUESTS = Counter("backlist_requests", "Calls, by gRPC status.", ("method", "status"))
LATENCY = Histogram("backlist_request_seconds", "Time in the handler.", ("method",), buckets=_SECONDS)
BATCH_SIZE = Histogram(
    "backlist_batch_size", "Unary calls joined in one pass.", ("service",), buckets=(1, 2, 4, 8, 16, 32)
)

LABELLED = Gauge("backlist_model_version", "1 for the version that a label serves.", ("model", "label", "version"))
CREATED = Gauge("backlist_model_created_seconds", "When a label's version was trained.", ("model", "label"))
LOAD_FAILURES = Counter("backlist_load_failures", "Versions that could not be loaded.", ("model",))
STORE_FAILURES = Counter("backlist_store_failures", "Looks at the store that failed.")
STORE_CHECKED = Gauge("backlist_store_checked_seconds", "When the latest look at the store began.")
DAMAGED_FILES = Gauge("backlist_damaged_files", "Damaged labels and block changes in the store.", ("model",))
# Of several workers' values, these gauges export the lowest, and the others the highest.
TIMESTAMPS = ("backlist_model_created_seconds", "backlist_store_checked_seconds")

LISTS = Counter("backlist_lists", "Lists served, by source.", (*_VERSION, "source"))
ENCODER_FAILURES = Counter(
    "backlist_encoder_failures", "Lists that got the fallback for want of the encoder.", ("model",)
)
ENCODER_REFUSED = Gauge("backlist_encoder_refuses", "1 while the encoder rejects the ranker's credentials.")
SUBJECT_ITEMS = Counter("backlist_subject_items", "Item ids in subjects.", _VERSION)
UNKNOWN_ITEMS = Counter("backlist_unknown_items", "Those of them that the model did not know.", _VERSION)
LISTED_ITEMS = Counter("backlist_listed_items", "Items in the lists served.", _VERSION)
TAIL_ITEMS = Counter("backlist_tail_items", "Those of them from the least popular 80%.", _VERSION)
NOVELTY = Counter("backlist_listed_novelty", "The sum of their novelty, by the scoring applied.", _VERSION)
