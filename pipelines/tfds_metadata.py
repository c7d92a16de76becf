"""The files that let `tfds.builder_from_directory` open a folder of records.

They are written directly, so that preparing records never has to import TFDS.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipelines.atomic import write_text
from pipelines.records import DATASET_NAME, INDEX_SUFFIX, DamagedRecordsError, read_index
from pipelines.settings import Shape


def write_metadata(folder: Path, shape: Shape, class_names: Sequence[str]) -> None:
    """Describe every finished set in the folder as a split."""
    files = {
        "features.json": json.dumps(_features(shape, len(class_names)), indent=2),
        "label.labels.txt": "".join(f"{name}\n" for name in class_names),
        "dataset_info.json": json.dumps(_dataset_info(folder), indent=2),
    }
    for name, text in files.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != text.encode():
            write_text(path, text)


def _features(shape: Shape, classes: int) -> dict[str, object]:
    def feature(python_class: str, **fields: object) -> dict[str, object]:
        return {"pythonClassName": f"tensorflow_datasets.core.features.{python_class}", **fields}

    pixels = {"dtype": "uint8", "encoding": "bytes", "shape": {"dimensions": shape}}
    features = {
        "image": feature("tensor_feature.Tensor", tensor=pixels),
        "label": feature("class_label_feature.ClassLabel", classLabel={"numClasses": classes}),
        "source": feature("text_feature.Text", text={}),
        "digest": feature("text_feature.Text", text={}),
    }
    return feature("features_dict.FeaturesDict", featuresDict={"features": features})


def _dataset_info(folder: Path) -> dict[str, object]:
    splits = []
    for index in sorted(folder.glob(f"*{INDEX_SUFFIX}")):
        name = index.name.removesuffix(INDEX_SUFFIX)
        with suppress(DamagedRecordsError):  # It is reported and rebuilt when it is next needed.
            splits.append(
                {
                    "name": name,
                    "shardLengths": [shard.count for shard in read_index(folder, name)],
                    "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
                }
            )
    return {
        "name": DATASET_NAME,
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": splits,
        "supervisedKeys": {"tuple": {"items": [{"featureKey": "image"}, {"featureKey": "label"}]}},
    }
