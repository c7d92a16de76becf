"""The race for the default backbone, pooling and input size. It scores no test image.

python -m benchmarks.backbone_race --flowers flowers/ --coco coco/
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from app.console import command, parse
from app.recipes.presets import DEFAULT_BACKBONE
from app.recipes.scan import SMALL_BACKBONE
from app.reporting.tables import write_csv
from app.train import parse_flags
from benchmarks.experiments.figures import percentage, read
from benchmarks.experiments.runner import ONE_THREAD
from benchmarks.scene_race.tracks import COCO_CLASSES
from scaleproof.tensorflow_setup import load_tensorflow

_RESNET, _EFFICIENTNET = "hf://timm/resnet18.a1_in1k", "hf://timm/efficientnet_b0.ra_in1k"
_FLAGS = "--recipe jitter --fine-tune 0 --epochs 20 --zoom 0.35 1.5 --unzoomed 0 --views 3"
_FLAGS += " --mirror --no-class-map"  # without the map, the two poolings differ in nothing else
_DATA_FLAGS = {"flowers": ["--validation-fraction", "0.4"], "coco": ["--classes", *COCO_CLASSES]}
ENTRIES = {
    "flowers": [
        *((DEFAULT_BACKBONE, "attention", side) for side in (112, 140, 168, 224)),
        (DEFAULT_BACKBONE, "mean", 112),
        *((SMALL_BACKBONE, "attention", side) for side in (160, 224)),
        *((backbone, "attention", 224) for backbone in (_EFFICIENTNET, _RESNET)),
    ],
    "coco": [
        *((DEFAULT_BACKBONE, "attention", side) for side in (112, 168)),
        (DEFAULT_BACKBONE, "mean", 112),
        (SMALL_BACKBONE, "attention", 224),
    ],
}
_TITLES = {
    DEFAULT_BACKBONE: "DINOv2-small",
    SMALL_BACKBONE: "MobileNetV3",
    _EFFICIENTNET: "EfficientNet-B0",
    _RESNET: "ResNet-18",
}
_KEYS = ["data", "backbone", "pooling", "side"]


@dataclass(frozen=True)
class Flags:
    """Add the entries that the table lacks, for the data sets that are given."""

    flowers: Path | None = None
    """Class folders."""
    coco: Path | None = None
    """COCO's photos and boxes."""
    table: Path = Path("docs/results/backbones.csv")


def measured(data: str, source: Path, backbone: str, pooling: str, side: int) -> dict[str, float]:
    """Times are the CPU's, and begin with no stored features."""
    from app.evaluation.scoring.runner import mean_accuracy
    from app.exporting.graph import write_saved_model
    from app.training import fit, new_model
    from app.workflow import prepare_data
    from pipelines.records.record_set import store_together

    own = f"--backbone {backbone} --pooling {pooling} --image-size {side}"
    words = [*_FLAGS.split(), *own.split(), *_DATA_FLAGS[data], "--data", str(source)]
    plan = parse_flags(words).plan
    with TemporaryDirectory() as folder:
        os.environ["SCALEPROOF_CACHE"] = folder
        prepared = prepare_data(plan.recipe, plan.data)
        protocol = prepared.source.unit.default_protocol
        scaled = [*prepared.scaled("validation", protocol).values()]
        for sets in ([prepared.train], [prepared.validation], scaled):  # so that they are not timed
            store_together(sets, np.arange(sets[0].count))
        scored = sum(each.count for each in scaled)
        model = new_model(plan.recipe, prepared)
        started = time.process_time()
        fit(model, plan.recipe, prepared)
        trained = time.process_time()
        accuracy = mean_accuracy(model, prepared, protocol)
        milliseconds = 1000 * (time.process_time() - trained) / scored
        write_saved_model(model, export := Path(folder, "export"))
        size = sum(file.stat().st_size for file in export.rglob("*") if file.is_file())
    return {
        "answers": scored,
        "accuracy": accuracy,
        "train_seconds": round(trained - started),
        "milliseconds": round(milliseconds, 1),
        "export_megabytes": round(size / 1e6),
    }


def backbone_table(results: Path) -> pd.DataFrame:
    """A row for each entry, with the times and the size from the flowers."""
    rows = read(results, "backbones").set_index(_KEYS)
    flowers, coco = rows.loc["flowers"], rows.loc["coco"]
    columns = {
        "Flowers": flowers["accuracy"].map(percentage),
        "COCO": coco["accuracy"].map(percentage).reindex(flowers.index),
        "Training, s": flowers["train_seconds"],
        "One look, ms": flowers["milliseconds"].round().astype(int),
        "Export, MB": flowers["export_megabytes"],
    }
    table = pd.DataFrame(columns).rename(index=_TITLES)
    return table.rename_axis(["Backbone", "Pooling", "Pixels"]).reset_index()


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.backbone_race")
    os.environ.update(ONE_THREAD)
    load_tensorflow()
    rows = pd.read_csv(flags.table).to_dict("records") if flags.table.exists() else []
    for data, entries in ENTRIES.items():
        for entry in entries if (source := getattr(flags, data)) else ():
            keys = dict(zip(_KEYS, (data, *entry), strict=True))
            if not any(keys.items() <= row.items() for row in rows):
                rows.append(keys | measured(data, source, *entry))
                write_csv(pd.DataFrame(rows), flags.table)


if __name__ == "__main__":
    main()
