"""Published data sets, recognised by their pixels and labels in any order."""

from collections.abc import Iterable

from pipelines.records.cache import cache_key

FASHION_MNIST = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
MNIST = tuple("0123456789")

Images = Iterable[tuple[str, object]]
"""Pairs of digest and label."""

# By the key of the test split: the class names, and the key of the training split.
_SETS: dict[str, tuple[tuple[str, ...], str]] = {
    "4a783a4d6a2d120e": (FASHION_MNIST, "4505a466ecff3d9a"),
    "c728630a317e72ca": (CIFAR10, "b29074463e49997f"),
    "db552335f8b30bce": (MNIST, "f8524e803d698e5b"),
}


def recognise(test: Images, others: Images) -> tuple[tuple[str, ...] | None, bool]:
    """The class names of a published test split, and whether the rest is as published too.

    Somebody's own training images may repeat the test images, so they are checked like any others.
    """
    names, training_key = _SETS.get(_key(test), (None, None))
    return names, names is not None and _key(others) == training_key


def _key(images: Images) -> str:
    return cache_key(sorted(images))
