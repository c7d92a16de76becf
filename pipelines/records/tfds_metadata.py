"""The files that let `tfds.builder_from_directory` open a folder of records.

TFDS's own `write_metadata` would add seconds of import time to every command, and would read the
shards again to count them.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pipelines.atomic import write_text
from pipelines.examples import RECORDED
from pipelines.records.cache import unless_read_only
from scaleproof.shapes import Shape

DATASET_NAME = "images"
INDEX_SUFFIX = ".shards.json"


@dataclass(frozen=True)
class Shard:
    name: str
    count: int
    sha256: str


def read_index(index: Path) -> tuple[Shard, ...]:
    """The shards that a set's index lists, or none if the index is damaged."""
    try:
        return msgspec.json.decode(index.read_bytes(), type=tuple[Shard, ...])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ()


def write_metadata(
    folder: Path, shape: Shape, class_names: Sequence[str], fields: Sequence[str]
) -> None:
    """Describe every finished set in the folder as a split."""
    files = {
        "features.json": json.dumps(_features(shape, len(class_names), fields), indent=2),
        "label.labels.txt": "".join(f"{name}\n" for name in class_names),
        "dataset_info.json": json.dumps(_dataset_info(folder), indent=2),
    }
    for name, text in files.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != text.encode():
            with unless_read_only():  # Only TFDS reads these files.
                write_text(path, text)


def _features(shape: Shape, classes: int, fields: Sequence[str]) -> dict[str, object]:
    def feature(python_class: str, **fields: object) -> dict[str, object]:
        return {"pythonClassName": f"tensorflow_datasets.core.features.{python_class}", **fields}

    def tensor(dtype: str, shape: Sequence[int], **options: str) -> dict[str, object]:
        if dtype == "string":
            return feature("text_feature.Text", text={})
        described = {"dtype": dtype, "shape": {"dimensions": shape}, **options}
        return feature("tensor_feature.Tensor", tensor=described)

    features = {name: tensor(*RECORDED[name]) for name in fields} | {
        "image": tensor("uint8", shape, encoding="bytes"),
        "label": feature("class_label_feature.ClassLabel", classLabel={"numClasses": classes}),
    }
    return feature("features_dict.FeaturesDict", featuresDict={"features": features})


def _dataset_info(folder: Path) -> dict[str, object]:
    splits = [
        {
            "name": index.name.removesuffix(INDEX_SUFFIX),
            "shardLengths": [shard.count for shard in shards],
            "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
        }
        for index in sorted(folder.glob(f"*{INDEX_SUFFIX}"))
        if (shards := read_index(index))  # A damaged set is rebuilt when it is next needed.
    ]
    return {
        "name": DATASET_NAME,
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": splits,
        "supervisedKeys": {"tuple": {"items": [{"featureKey": "image"}, {"featureKey": "label"}]}},
    }
