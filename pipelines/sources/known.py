"""Published data sets, recognised by the pixels and labels of their test split in any order."""

from collections.abc import Iterable

from pipelines.cache import cache_key

FASHION_MNIST = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
MNIST = tuple("0123456789")

_CLASS_NAMES = {
    "4a783a4d6a2d120e": FASHION_MNIST,
    "c728630a317e72ca": CIFAR10,
    "db552335f8b30bce": MNIST,
}


def known_class_names(test_images: Iterable[tuple[str, object]]) -> tuple[str, ...] | None:
    """The class names that belong to these pairs of digest and label, if any do."""
    return _CLASS_NAMES.get(cache_key(sorted(test_images)))
