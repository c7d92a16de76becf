"""What is trained on which benchmark, with which changes to its recipe."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from app.recipes import Recipe, preset
from app.recipes.rules import spaced

POOLED = "sicnn-pooled"
STIR = ("stir-small", "stir-middle", "stir-large")
RACED = ("fashion", "cifar10")
DIGITS = (*STIR, "mnist-large-scale", "mnist-scale")
BENCHMARKS = (*RACED, *DIGITS)
BASELINES = ("sicnn", "cnn", "sfcnn")
_SEEDS = (0, 1, 2)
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


def columns() -> list[Entry]:
    """Scored on validation images. Minutes each on one core."""
    return [
        Entry(name, POOLED, _pooled(name, masked=0.0, epochs=5), (0,), rival, 20_000, sampled=True)
        for name in RACED
        for rival in RIVALS
    ]


def race() -> list[Entry]:
    """Scored on validation images."""

    def entry(benchmark: str, **changes: Any) -> Entry:
        if benchmark not in (*STIR, "mnist-scale"):
            changes |= {"epochs": 12}
        return Entry(benchmark, POOLED, _pooled(benchmark, **changes), most_images=20_000)

    return [
        *(entry(name, **c) for name in RACED for c in ({}, {"masked": 0.0}, {"octaves": 1})),
        *(entry("stir-large", recentre=recentre) for recentre in (True, False)),
        *(entry("mnist-large-scale", image_size=side) for side in (64, 112)),
        *(
            replace(entry("mnist-scale", **changes), seeds=(0, 1))
            for changes in ({}, {"image_size": 48}, {"image_size": 48, "octaves": 1})
        ),
    ]


def short() -> list[Entry]:
    """Scored on test images. A few epochs, for minutes on one core."""
    epochs = dict.fromkeys(STIR, 4) | {"mnist-large-scale": 1, "mnist-scale": 12}
    epochs |= {"fashion": 3, "cifar10": 5}
    narrow = {"widths": (16, 48, 96), "gate_filters": 16}

    def entry(benchmark: str, recipe: str, changes: dict[str, Any]) -> Entry:
        changes = changes | {"epochs": epochs[benchmark]}
        return Entry(benchmark, recipe, changes, _SEEDS, sampled=True)

    # The baselines get the shifts of `sicnn-pooled`. At its 64 pixels they cost four times as much.
    moved = {"image_size": 32, "shift": 0.0625, "fills": ("mirror",)}
    return [
        *(entry(name, POOLED, _pooled(name, **narrow)) for name in BENCHMARKS),
        Entry("cifar10", POOLED, _pooled("cifar10", epochs=12), sampled=True),
        Entry("mnist-scale", POOLED, _pooled("mnist-scale"), _SEEDS, sampled=True),
        *(
            entry(name, recipe, {} if name == "mnist-scale" else moved)
            for recipe in BASELINES
            for name in DIGITS
        ),
        *(Entry("fashion", recipe, sampled=True) for recipe in ("cnn", "sicnn")),
        Entry("cifar10", "cnn", sampled=True),
    ]


def final() -> list[Entry]:
    """Scored on test images. The slowest come first."""
    sides = {name: {"image_size": 64} for name in (*STIR, "mnist-large-scale")}
    return [
        *(Entry("cifar10", name) for name in ("sicnn-paper", "cnn-paper")),
        *(Entry(name, POOLED, _pooled(name), _SEEDS) for name in BENCHMARKS),
        *(
            Entry(name, recipe, sides.get(name, {}), _SEEDS)
            for recipe in BASELINES
            for name in BENCHMARKS
        ),
    ]
