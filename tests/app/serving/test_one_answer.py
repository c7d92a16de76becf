"""The same file gives the same probabilities everywhere."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from app import evaluate, predict
from scaleproof.images import decode

pytestmark = pytest.mark.slow
BARE = """
import json, sys
sys.modules.update(app=None, pipelines=None, keras=None)  # Importing any of them now fails.
import numpy as np
import tensorflow as tf

folder, images = sys.argv[1], [image[None] for image in np.load(sys.argv[2]).values()]
function = tf.saved_model.load(folder).signatures["serving_default"]
answers = {"python": [{k: v.numpy() for k, v in function(images=x).items()} for x in images]}
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
    inputs, outputs = signature["serving_default"].inputs, signature["serving_default"].outputs
    fetches = {name: tensor.name for name, tensor in outputs.items()}
    answers["session"] = [session.run(fetches, {inputs["images"].name: x}) for x in images]
print(json.dumps({
    loader: [[row["label"][0].decode(), row["probabilities"][0].tolist()] for row in rows]
    for loader, rows in answers.items()
}))
"""


@pytest.fixture
def photos(tiny_run, picture, tmp_path):
    """Colour files of several sizes and formats, some on their side, for a 28x28 grey model."""
    files = []
    sizes = [(28, 28), (90, 61), (17, 40), (200, 301), (29, 28), (56, 56)]
    for seed, (size, suffix) in enumerate(zip(sizes, ["png", "jpg", "webp"] * 2, strict=True)):
        file = tmp_path / "photos" / tiny_run.manifest().class_names[seed % 3] / f"{seed}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        (exif := Image.Exif())[ExifTags.Base.Orientation] = 6 if seed % 2 else 1
        Image.fromarray(picture(seed, *size) // 2).save(file, exif=exif)
        files.append(file)
    return files


def test_evaluation_predict_the_server_and_the_bare_saved_model_agree(
    tiny_run, tiny_export, photos, server, eventually, tmp_path, capsys
):
    names = list(tiny_run.manifest().class_names)

    predict.main([str(tiny_export), *map(str, photos), "--json", "--top-k", "3"])
    rows = pd.DataFrame(json.loads(capsys.readouterr().out))
    table = rows.pivot(index="path", columns="label", values="probability")
    expected = table.loc[[str(photo) for photo in photos], names].to_numpy()
    labels = [names[label] for label in expected.argmax(axis=1)]
    assert np.ptp(expected, axis=0).max() > 0.01, "the photos must get different answers"

    flags = ["--data", tmp_path / "photos", "--protocol", "center-crops", "--out", tmp_path / "out"]
    evaluate.main([str(argument) for argument in (tiny_run.folder, *flags)])
    scored = pd.read_csv(tmp_path / "out/predictions.csv").query("scale == 100").set_index("source")
    scored = scored.loc[[f"{photo.parent.name}/{photo.name}" for photo in photos]]
    np.testing.assert_allclose(scored["probability"], expected.max(axis=1), rtol=0, atol=1e-4)

    shutil.copytree(tiny_export, server.root / "shapes/1")
    eventually(lambda: server.http.get("/v1/models/shapes/metadata").is_success)
    uploads = [("image", photo.read_bytes()) for photo in photos]
    served = server.http.post("/v1/models/shapes:predict", files=uploads).json()["predictions"]
    answers = {"server": [(row["label"], row["probabilities"]) for row in served]}

    np.savez(tmp_path / "pixels.npz", *(decode(photo, channels=1) for photo in photos))
    command = [sys.executable, "-I", "-c", BARE, tiny_export, tmp_path / "pixels.npz"]
    bare = subprocess.run(command, capture_output=True, text=True, check=False)
    assert bare.returncode == 0, bare.stderr
    answers |= json.loads(bare.stdout)

    for way in ("server", "python", "session"):
        their_labels, probabilities = zip(*answers[way], strict=True)
        assert list(their_labels) == labels, way
        np.testing.assert_allclose(probabilities, expected, rtol=0, atol=1e-4, err_msg=way)
