"""`make scenes`: `plain`, `jitter` and `robust` on real scenes and at real distances."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from app.console import command, load_tensorflow, parse
from app.evaluation.comparison import gains
from app.evaluation.confidence import calibration_table
from app.evaluation.predictions import read_predictions
from app.reporting.tables import write_csv
from app.runs import Run
from benchmarks.experiments.runner import Step, run_steps
from benchmarks.racing.steps import RECIPES

COCO_CLASSES = (
    *("backpack", "banana", "baseball glove", "bench", "boat", "book", "bottle", "bowl", "car"),
    *("cell phone", "chair", "cup", "frisbee", "handbag", "kite", "skateboard", "surfboard"),
    *("tennis racket", "tie", "traffic light", "umbrella"),
)
_ON_PHOTOS = "--backbone hf://timm/resnet18.a1_in1k --image-size 160"
_ON_TEXTURES = "--image-size 64 --epochs 60 --batch-size 32 --protocol unscaled --by distance"


@dataclass(frozen=True)
class Flags:
    """Train what has not finished, and rewrite the results of the data sets that are given."""

    coco: Path | None = None
    """COCO's photos and boxes."""
    aquarium: Path | None = None
    """Roboflow's aquarium export."""
    kth_tips: Path | None = None
    """KTH-TIPS's class folders."""
    runs: Path = Path("runs/scenes")
    docs: Path = Path("docs")
    jobs: int = 2
    """Commands to run at once, on one thread each."""


def trainings(data: str) -> dict[str, str]:
    """Each run's flags, by the end of its name."""
    if data == "kth-tips":
        return {recipe: f"--recipe {recipe} {_ON_TEXTURES}" for recipe in RECIPES}
    epochs = dict(zip(RECIPES, (5, 5, 4) if data == "coco" else (3, 3, 3), strict=True))
    flags = {name: f"--recipe {name} {_ON_PHOTOS} --epochs {epochs[name]}" for name in RECIPES}
    # `plain` trains at 100%, so on close-ups either way.
    return flags | {f"{name}-close-ups": f"{flags[name]} --close-ups" for name in RECIPES[1:]}


def distances_table(folder: Path, path: Path) -> Path:
    """Distances 4 to 6 are for training, and the other six for testing."""
    rows = []
    for file in sorted(folder.absolute().glob("*/*")):
        if found := re.search(r"scale_(\d)", file.name):
            split = "train" if found[1] in "456" else "test"
            rows.append((file, file.parent.name, split, found[1]))
    pd.DataFrame(rows, columns=["path", "label", "split", "distance"]).to_csv(path, index=False)
    return path


def steps(data: str, source: Path, runs: Path) -> Iterator[Step]:
    classes = ["--classes", *COCO_CLASSES] if data == "coco" else []
    for name, flags in trainings(data).items():
        out = runs / f"{data}-{name}"
        words = ["train", *flags.split(), *classes, "--data", source, "--no-export", "--resume"]
        yield Step(out.name, [*words, "--out", out], out / "report.html")


def collected(data: str, runs: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    """Parts of the committed tables, by the ends of their names."""
    from app.analysis.scouting import in_scenes
    from app.evaluation.selection import choose_images
    from app.models.loading import load_trained
    from app.workflow import prepare_data

    for name, flags in trainings(data).items():
        run = Run(runs / f"{data}-{name}")
        manifest, history = run.manifest(), run.history()
        facts = {"command": f"train {flags}", "seed": manifest.seed, "epochs": len(history)}
        facts |= {"mirror": manifest.recipe.augmentation.mirror}
        tables = {"runs": pd.DataFrame([facts]), "scales": run.scales()}
        tables["by"] = pd.read_csv(run.folder / "by.csv", dtype={"value": str})
        tables["calibration"] = calibration_table(read_predictions(run.folder)).drop(
            columns="model"
        )
        if name.startswith("robust"):
            pair = (run.folder, runs / f"{data}-{name.replace('robust', 'jitter')}")
            first = f"protocol == {manifest.protocols[0]!r}"
            tables["differences"] = gains(*(read_predictions(each).query(first) for each in pair))
            prepared = prepare_data(manifest.recipe, manifest.data)
            if prepared.source.has_boxes:
                images, _ = choose_images(prepared, [run])
                tables["scout"] = in_scenes(load_trained(run.model_path), prepared, images)
        for table, rows in tables.items():
            yield table, rows.assign(data=data, run=name)


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.scenes")
    flags.runs.mkdir(parents=True, exist_ok=True)
    textures = flags.kth_tips and distances_table(flags.kth_tips, flags.runs / "kth-tips.csv")
    given = {"coco": flags.coco, "aquarium": flags.aquarium, "kth-tips": textures}
    sources = {data: source for data, source in given.items() if source}
    listed = [step for data, source in sources.items() for step in steps(data, source, flags.runs)]
    run_steps(listed, flags.runs / "logs", flags.jobs)
    load_tensorflow()
    from benchmarks.results_page import rewrite

    for data in sources:
        parts = list(collected(data, flags.runs))
        for table in dict(parts):
            path = flags.docs / f"results/scenes-{table}.csv"
            others = [pd.read_csv(path).query("data != @data")] if path.exists() else []
            write_csv(pd.concat([*others, *(rows for name, rows in parts if name == table)]), path)
    rewrite(flags.docs)


if __name__ == "__main__":
    main()
