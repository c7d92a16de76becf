"""The manual's Python snippets run as they stand."""

import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from app.recipes import preset
from app.workflow import prepare_data
from pipelines.records.tfds_folder import write_splits
from pipelines.settings import DataSettings

pytestmark = pytest.mark.usefixtures("undrawn_plots")
CHECKOUT = Path(__file__).parents[2]
SNIPPETS = {
    f"{page.name}-{number}": code
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE), 1
    )
}


@pytest.fixture
def reader(tmp_path, monkeypatch, tiny_npz):
    """The files and the variables that the manual takes its reader to have."""
    shutil.unpack_archive(Path(__file__).with_name("v1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("saved_models/finished").rename("saved_models/flowers")
    Image.open("photos/red-0.png").save("rose.jpg")
    for photo in Path("photos").glob("*.png"):
        (folder := Path("flowers", photo.name.split("-")[0])).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)
    with np.load(tiny_npz) as arrays:
        np.savez("cifar10.npz", **{name: arrays[name][:30] for name in arrays})
    # In place of the default for photos, which would need a network and a minute.
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 12, 12)]
    keras.Sequential([keras.Input((None, None, 3)), *layers]).save("backbone.keras")
    monkeypatch.setattr("app.recipes.lookup.DEFAULT_BACKBONE", "backbone.keras")
    data = prepare_data(preset("sfcnn"), DataSettings("cifar10.npz"))
    return {"folder": write_splits(data, ["seven-scales"])["train"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_runs(name, reader):
    exec(compile(SNIPPETS[name], name, "exec"), reader)


def test_the_snippets_are_found():
    assert {"layers.md-2", "python.md-3", "tuning.md-1", "exports.md-1"} <= SNIPPETS.keys()
