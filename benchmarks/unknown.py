"""How many images the default labels `unknown`, and how many planted wrong labels it finds."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from tyro.conf import Positional

import scaleproof
from app.console import command, parse, print_table
from app.runs import Run, is_run
from scaleproof.tensorflow_setup import load_tensorflow

if TYPE_CHECKING:
    from pipelines.records.prepared import PreparedData

_KEPT = 0.98
_FOR_DESIGN = 100
"""So many of each unrelated set's shuffled photos chose the method, and are not scored."""


@dataclass(frozen=True)
class Flags:
    """Train the default on all classes and without each one, and write two tables."""

    photos: Positional[Path]
    """A folder of class folders."""
    unrelated: Positional[tuple[Path, ...]]
    """Folders of photos that show none of those classes."""
    count: int = 150
    """Photos to score of each unrelated folder."""
    wrong: float = 0.05
    """Share of the labels to change."""
    draws: int = 20
    """Of the changed labels, with seeds from 0."""
    tables: tuple[str, ...] = ("unknown", "label-issues")
    runs: Path = Path("runs/unknown")
    results: Path = Path("docs/results")


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.unknown")
    load_tensorflow()
    from app.workflow import prepare_data

    run = _trained(flags.photos, flags.runs / "all")
    data = prepare_data(run.manifest().recipe, run.manifest().data)
    for name in flags.tables:
        table = {"unknown": rejections, "label-issues": found_labels}[name](flags, run, data)
        table.round(4).to_csv(flags.results / f"{name}.csv", index=False)
        print_table(table.round(3).astype(str), name)


def rejections(flags: Flags, run: Run, data: "PreparedData") -> pd.DataFrame:
    """The share `unknown` as exported, and at the threshold that keeps 98% of the test photos.

    Only test photos are scored, of the class that a model lacks too.
    """
    test = data.rows("test")
    paths = np.array([flags.photos / name for name in test["source"]])
    unrelated = {folder.name: _sample(folder, flags.count) for folder in flags.unrelated}
    rows = _rejected(run, "", paths, unrelated)
    for label, name in enumerate(data.class_names):
        folder = _without(flags, data, label)
        fewer = _trained(folder, flags.runs / f"without-{name}")
        is_other = (test["label"] == label).to_numpy()
        rows += _rejected(fewer, name, paths[~is_other], {name: paths[is_other]})
    return pd.DataFrame(rows)


def found_labels(flags: Flags, run: Run, data: "PreparedData") -> pd.DataFrame:
    """As `train` lists them. The features do not depend on the labels, so the draws share them."""
    from app.models.loading import load_trained
    from app.training.unknown.embeddings import BackboneEmbeddings
    from app.training.unknown.label_issues import label_issues

    features = BackboneEmbeddings.of(load_trained(run.model_path), run.manifest(), data)
    true, names, rows = features.rows["label"], np.array(data.class_names), []
    pixels = features.histograms()
    for seed in range(flags.draws):
        random, labels = np.random.default_rng(seed), true.copy()
        wrong = random.choice(true.index, round(flags.wrong * len(true)), replace=False)
        labels[wrong] = (true[wrong] + random.integers(1, len(names), len(wrong))) % len(names)
        changed = features.rows.assign(label=labels)
        table = label_issues(changed, features.vectors, data.class_names, lambda: pixels)
        found = table.head(len(wrong)).filter(wrong, axis="index")
        right = int(np.sum(found["suggested"] == names[true[found.index]]))
        counts = {"wrong": len(wrong), "found": len(found), "rightly_suggested": right}
        rows.append({"seed": seed, **counts, "listed": len(table)})
    return pd.DataFrame(rows)


def _trained(photos: Path, out: Path) -> Run:
    return scaleproof.train(photos, out=out, export=False, resume=is_run(out))


def _without(flags: Flags, data: "PreparedData", label: int) -> Path:
    """The other classes with the same splits, but one test photo each, which saves scoring."""
    folder = flags.runs / f"photos-without-{data.class_names[label]}"
    for split in ("train", "validation", "test"):
        rows = data.rows(split).query(f"label != {label}")
        for name in (rows.groupby("label").head(1) if split == "test" else rows)["source"]:
            (target := folder / split / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(flags.photos / name, target)
    return folder


def _sample(folder: Path, count: int) -> np.ndarray:
    files = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".png"))
    return np.random.default_rng(0).permutation(files)[_FOR_DESIGN : _FOR_DESIGN + count]


def _rejected(run: Run, lacks: str, known: np.ndarray, others: dict[str, np.ndarray]) -> list[dict]:
    from app.models.loading import load_trained
    from app.training.unknown.threshold import lowest_kept

    model, bank = scaleproof.load(run.folder), load_trained(run.model_path).bank
    sets = {"own classes": known} | others
    scores = {name: bank(model.embed(list(paths))).numpy() for name, paths in sets.items()}
    limits = {
        "unknown": bank.threshold,
        "unknown_at_98": lowest_kept(scores["own classes"], 1 - _KEPT),
    }
    return [
        {"left_out": lacks, "photos": name, "images": len(own)}
        | {column: np.mean(own < limit) for column, limit in limits.items()}
        for name, own in scores.items()
    ]


if __name__ == "__main__":
    main()
