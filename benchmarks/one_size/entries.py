"""What is trained on which benchmark, with which changes to its recipe."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from app.recipes import Recipe, preset
from app.recipes.rules import spaced

POOLED = "sicnn-pooled"
STIR = ("stir-small", "stir-middle", "stir-large")
RACED = ("fashion", "cifar10")
BENCHMARKS = (*RACED, *STIR, "mnist-large-scale", "mnist-scale")
RIVALS = (
    "one-column",
    *(
        f"{kind}-{pooling}"
        for kind in ("filters", "windows")
        for pooling in ("max", "mean", "gate")
    ),
    "small-gate",
)


@dataclass(frozen=True)
class Entry:
    benchmark: str
    recipe_name: str
    changes: dict[str, Any] = field(default_factory=dict)
    """Named as `train`'s flags are."""
    seeds: tuple[int, ...] = (0,)
    rival: str = ""
    """A design of `rivals.py`, in place of the recipe's network."""
    most_images: int | None = None
    """For training."""
    sampled: bool = False
    """Score fewer images, as `data.load` says."""

    @property
    def design(self) -> str:
        return self.rival or self.recipe_name

    @property
    def flags(self) -> str:
        flags = {name.replace("_", "-"): value for name, value in self.changes.items()}
        return " ".join(
            f"--{'' if value else 'no-'}{name}"
            if isinstance(value, bool)
            else f"--{name} {spaced(value)}"
            for name, value in flags.items()
        )

    @property
    def name(self) -> str:
        return f"{self.benchmark} {self.design} {self.flags}".strip()

    def recipe(self) -> Recipe:
        recipe, parts = preset(self.recipe_name), {}
        for name in ("network", "schedule", "augmentation"):
            part = getattr(recipe, name)
            own = self.changes.keys() & {each.name for each in fields(part)}
            parts[name] = replace(part, **{key: self.changes[key] for key in own})
        return replace(recipe, **parts)


def _pooled(benchmark: str, **changes: Any) -> dict[str, Any]:
    """The flags that a benchmark needs. `train` itself would find that only CIFAR-10 may mirror."""
    needed: dict[str, Any] = {"mirror": benchmark == "cifar10"}
    if benchmark in STIR:
        needed |= {"recentre": True}
    if benchmark == "mnist-scale":
        needed |= {"shift": 0.0, "masked": 0.0}
    return needed | changes


def race() -> list[Entry]:
    """Scored on validation images."""

    def entry(benchmark: str, rival: str = "", **changes: Any) -> Entry:
        if benchmark not in (*STIR, "mnist-scale"):
            changes |= {"epochs": 12}
        changes = _pooled(benchmark, **changes)
        return Entry(benchmark, POOLED, changes, rival=rival, most_images=20_000)

    return [
        *(entry(name, rival, masked=0.0) for rival in RIVALS for name in RACED),
        *(entry(name, **c) for name in RACED for c in ({}, {"masked": 0.0}, {"octaves": 1})),
        *(entry("stir-large", recentre=recentre) for recentre in (True, False)),
        *(entry("mnist-large-scale", image_size=side) for side in (64, 112)),
        *(
            replace(entry("mnist-scale", **changes), seeds=(0, 1))
            for changes in ({}, {"image_size": 48}, {"image_size": 48, "octaves": 1})
        ),
    ]


def short() -> list[Entry]:
    """Scored on test images. Half the width and a few epochs, for minutes on one core."""
    epochs = dict.fromkeys(STIR, 4) | {"fashion": 3, "mnist-large-scale": 1}
    epochs |= {"cifar10": 5, "mnist-scale": 12}
    narrow = {"widths": (16, 48, 96), "gate_filters": 16}
    return [
        Entry(name, POOLED, _pooled(name, **narrow, epochs=count), sampled=True)
        for name, count in epochs.items()
    ]


def final() -> list[Entry]:
    """Scored on test images. The slowest come first."""
    seeds = (0, 1, 2)
    sides = {name: {"image_size": 64} for name in (*STIR, "mnist-large-scale")}
    return [
        *(Entry("cifar10", name) for name in ("sicnn-paper", "cnn-paper")),
        *(Entry(name, POOLED, _pooled(name), seeds) for name in BENCHMARKS),
        *(
            Entry(name, recipe, sides.get(name, {}), seeds)
            for recipe in ("sicnn", "cnn", "sfcnn")
            for name in BENCHMARKS
        ),
    ]
