"""Photos whose class is their colour, and models that read it without being trained."""

import numpy as np
import pytest
from PIL import Image

from app.recipes import PRESETS
from app.runs import Manifest, Run
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from tests.parts import as_classifier

CHANNEL = {"red": 0, "green": 1, "blue": 2}


@pytest.fixture(scope="session")
def paint():
    """Write noisy photos of each colour into class folders, each photo unlike any other."""

    def paint(folder, counts=(10, 10, 10), names=tuple(CHANNEL), seed=0):
        random = np.random.default_rng(seed)
        for channel, (name, count) in enumerate(zip(names, counts, strict=False)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                pixels = random.integers(0, 90, (20, 24, 3), dtype=np.uint8)
                pixels[..., channel] += 150
                Image.fromarray(pixels).save(folder / name / f"{seed}-{number}.png")
        return folder

    return paint


@pytest.fixture(scope="session")
def make_run(colour_model):
    """A run as `train` leaves it, with a colour model in place of a trained one."""

    def make_run(folder, data, model=None, shape=(16, 16, 3), **flags):
        settings = DataSettings(str(data), **flags)
        source = open_source(settings)
        prepared = PreparedData(source, settings, shape)
        model = model or colour_model([CHANNEL[name] for name in source.class_names], shape)
        run = Run(folder)
        manifest = Manifest(
            recipe=PRESETS["lenet5"],
            data=settings,
            fingerprint=source.fingerprint,
            class_names=source.class_names,
            input_shape=shape,
            protocols=("center-crops",),
            seed=0,
            published=source.is_published,
        )
        run.begin(manifest, prepared.seen())
        as_classifier(model).save(run.model_path)
        run.history_path.write_text(
            "epoch,loss,accuracy,val_loss,val_accuracy,seconds,images_per_second\n"
            "1,0.9,0.5,0.8,0.6,2,100\n2,0.4,0.9,0.5,0.8,2,100\n"
        )
        return run, model, prepared

    return make_run
