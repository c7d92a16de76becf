"""Builders made here stand in for TFDS's own. The only server is on a loopback port of ours."""

import socket
from typing import ClassVar

import numpy as np
import pytest
import tensorflow_datasets as tfds

from pipelines.errors import UserError
from pipelines.settings import DataSettings
from pipelines.sources import open_source

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 3), dtype=np.uint8)


class LocalShapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    url_infos: ClassVar = {}

    def _info(self):
        features = {
            "picture": tfds.features.Image(shape=(6, 6, 3)),
            "kind": tfds.features.ClassLabel(names=["zebra", "ant"]),
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features), supervised_keys=("picture", "kind")
        )

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(range(8)),
            "validation": self._generate_examples(range(8, 10)),
            "test": self._generate_examples(range(10, 12), withheld=True),
        }

    def _generate_examples(self, rows, withheld=False):
        for row in rows:
            yield row, {"picture": IMAGES[row], "kind": -1 if withheld else row % 2}


class LocalWords(LocalShapes):
    def _info(self):
        features = tfds.features.FeaturesDict({"text": tfds.features.Text()})
        return self.dataset_info_from_configs(features=features)


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """Fail, instead of going out, if TFDS turns to its bucket or its community registry."""

    def refuse(*arguments, **options):
        pytest.fail("TFDS tried to reach Google Cloud Storage.")

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils.exists", refuse)
    monkeypatch.setattr("tensorflow_datasets.core.community.community_register", refuse)


@pytest.fixture
def port(monkeypatch):
    """A loopback socket from which `local_shapes` claims to be downloaded."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}/shapes.zip"
        monkeypatch.setattr(LocalShapes, "url_infos", {url: None})
        yield server


def test_a_builder_gives_its_labelled_images_names_and_splits(capsys, request):
    source = open_source(DataSettings("tfds:local_shapes"))
    assert (source.name, source.location) == ("local_shapes", "tfds:local_shapes")
    assert (source.class_names, source.is_published) == (("zebra", "ant"), True)
    found = {
        source.load(row.Index, 3).tobytes(): (row.label, row.split)
        for row in source.examples.itertuples()
    }
    splits = ["train"] * 8 + ["validation"] * 2
    assert found == {IMAGES[row].tobytes(): (row % 2, splits[row]) for row in range(10)}
    assert capsys.readouterr().out == ""

    request.getfixturevalue("port")  # Once prepared, it opens though its server is down.
    assert open_source(DataSettings("tfds:local_shapes")).fingerprint == source.fingerprint


def test_a_refused_download_names_the_local_alternatives(port):
    with pytest.raises(UserError, match=r"Cannot download .*no connection.*\.npz.*IDX"):
        open_source(DataSettings("tfds:local_shapes"))


def test_a_server_that_never_answers_is_given_up_on(port, monkeypatch):
    monkeypatch.setattr("pipelines.sources.tfds.PATIENCE_SECONDS", 0.2)
    port.listen()
    with pytest.raises(UserError, match=r"Cannot download .*no answer"):
        open_source(DataSettings("tfds:local_shapes"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_set", "no data set named 'no_such_set'"),
        ("huggingface:mnist", "community data set"),
        ("local_words", "not an image classification set.*text"),
        ("two words", "Cannot open tfds:two words"),
    ],
)
def test_wrong_names_are_explained(name, message):
    with pytest.raises(UserError, match=message):
        open_source(DataSettings(f"tfds:{name}"))
