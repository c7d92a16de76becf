"""The server's Prometheus metrics. Labels hold only names of models that exist."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUESTS = Counter(
    "scaleproof_requests", "Requests for predictions.", ["model", "code"], registry=REGISTRY
)
SECONDS = Histogram(
    "scaleproof_request_seconds",
    "Time to answer a request for predictions.",
    ["model"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    registry=REGISTRY,
)
BATCH_IMAGES = Histogram(
    "scaleproof_batch_images",
    "Images in each run of a model.",
    ["model"],
    buckets=(1, 2, 4, 8, 16, 32, 64, 128),
    registry=REGISTRY,
)
QUEUED_IMAGES = Gauge("scaleproof_queued_images", "Images in open requests.", registry=REGISTRY)
QUEUED_BYTES = Gauge("scaleproof_queued_bytes", "Bytes in open requests.", registry=REGISTRY)
SCHEDULED_REQUESTS = Gauge(
    "scaleproof_scheduled_requests", "Requests that are taking turns.", registry=REGISTRY
)
LATEST_VERSION = Gauge(
    "scaleproof_model_version", "The version that answers by default.", ["model"], registry=REGISTRY
)
LOADED_VERSIONS = Gauge("scaleproof_loaded_versions", "Versions in memory.", registry=REGISTRY)
LOAD_FAILURES = Counter(
    "scaleproof_load_failures", "Versions that did not load.", ["model"], registry=REGISTRY
)
