import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError

NAMES = {"names": ["roses", "daisy"], "_type": "ClassLabel"}


@pytest.fixture
def save_shard(tmp_path, save_photo):
    """Write a shard as Hugging Face's `datasets` does, and return its images' pixels."""

    def save(name, columns, features=None):
        images, cells = [], []
        for _ in next(iter(columns.values())):
            images.append(save_photo(tmp_path / "photo.png"))
            cells.append({"bytes": (tmp_path / "photo.png").read_bytes(), "path": None})
        metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
        (file := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"img": cells} | columns, metadata=metadata), file, 2)
        return images

    return save


def opened(path, **flags):
    return open_source(DataSettings(str(path), **flags))


@pytest.mark.parametrize("layout", ["data/{}-0000{}-of-00002.parquet", "default/{}/000{}.parquet"])
def test_shards_give_images_class_names_splits_and_groups(tmp_path, save_shard, layout):
    def save(split, number, labels, patients):
        columns = {"kind": labels, "patient_id": patients}
        return save_shard(layout.format(split, number), columns, {"kind": NAMES})

    images = save("test", 0, [-1, 1], [1, 2])[1:]
    images += save("train", 0, [0, 1, 0], [3, 3, 4]) + save("train", 1, [1], [4])
    save("unlabeled", 0, [-1], [5])
    source = opened(tmp_path / "set")
    examples = source.examples
    labels = [source.class_names[label] for label in examples["label"]]
    assert labels == ["daisy", "roses", "daisy", "roses", "daisy"]
    assert examples["split"].tolist() == ["test", *["train"] * 4]
    assert examples["group"].tolist() == [*"23344"]
    assert examples["source"].is_unique
    np.testing.assert_array_equal([source.load(row, 3) for row in examples.index], images)


def test_one_file_without_names_has_numbered_classes(tmp_path, save_shard):
    save_shard("a.parquet", {"label": [0, 1, 2]})
    assert opened(tmp_path / "set/a.parquet").class_names == ("0", "1", "2")
    assert opened(tmp_path / "set", class_names=("z", "y", "x")).class_names == ("z", "y", "x")


def test_a_list_must_hold_one_label(tmp_path, save_shard):
    features = {"labels": {"feature": NAMES, "_type": "List"}}
    save_shard("a.parquet", {"labels": [[0], [1]]}, features)
    assert opened(tmp_path / "set").class_names == ("daisy", "roses")
    save_shard("a.parquet", {"labels": [[0], [0, 1]]}, features)
    with pytest.raises(UserError, match=r"Row 2 .* several labels, 'roses', 'daisy'"):
        opened(tmp_path / "set")


def test_a_table_of_paths_may_be_parquet(photo_folder):
    root = photo_folder({"part": 2})
    table = pa.table({"file_name": ["part/0.png", "part/1.png"], "label": ["x", "y"]})
    pq.write_table(table, root / "metadata.parquet")
    assert opened(root).class_names == opened(root / "metadata.parquet").class_names == ("x", "y")


def test_unusable_shards_are_explained(tmp_path, save_shard):
    save_shard("a/train.parquet", {"fine": [0], "coarse": [1]}, {"fine": NAMES, "coarse": NAMES})
    with pytest.raises(UserError, match=r"no label column.*'fine', 'coarse'.*--label-column"):
        opened(tmp_path / "set")
    save_shard("b/train.parquet", {"label": [0]})
    with pytest.raises(UserError, match="several data sets"):
        opened(tmp_path / "set")
    (tmp_path / "set/b/train.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserError, match="git lfs pull"):
        opened(tmp_path / "set")
