"""A model that reads original pixels gives one answer, box included, however it is asked."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import scaleproof
from app import predict
from pipelines.views.geometry import view_images
from pipelines.views.protocols import View
from scaleproof.inference.session import ModelSession
from tests.boxed import boxed_run, square_photo

pytestmark = pytest.mark.slow
SIZES = [(900, 1500, 200), (32, 32, 9), (150, 90, 30), (150, 90, 50)]
PHOTOS = [square_photo(seed, (255, 0, 0), *size)[0] for seed, size in enumerate(SIZES)]


@pytest.fixture(scope="module")
def export(shared_folder, server, eventually):
    version = boxed_run(shared_folder).export_path()
    shutil.copytree(version, server.root / "scouting/1")
    eventually(lambda: server.http.get("/v1/models/scouting/metadata").is_success)
    yield version
    shutil.rmtree(server.root / "scouting")
    eventually(lambda: not server.http.get("/v1/models/scouting/metadata").is_success)


def test_photos_of_mixed_sizes_get_the_saved_models_own_answers(
    export, server, png, tmp_path, capsys
):
    session, files = ModelSession(export), [tmp_path / f"{at}.png" for at in range(len(PHOTOS))]
    expected = [session.run(photo[None]) for photo in PHOTOS]
    assert np.ptp([each["box"] for each in expected], axis=0).min() > 0.01
    for file, photo in zip(files, PHOTOS, strict=True):
        file.write_bytes(png(photo))

    uploads = [("image", file.read_bytes()) for file in files]
    served = server.http.post("/v1/models/scouting:predict", files=uploads).json()["predictions"]
    for row, own in zip(served, expected, strict=True):
        np.testing.assert_allclose(row["probabilities"], own["probabilities"][0], atol=1e-5)
    capsys.readouterr()
    predict.main([str(export), *map(str, files), "--json"])
    printed = json.loads(capsys.readouterr().out)
    table = scaleproof.load(export).predict(files, top_k=2).to_dict("records")
    for rows in (served, printed, table[::2], table[1::2]):
        for row, own in zip(rows, expected, strict=True):
            for name in ("scale", "box"):
                np.testing.assert_allclose(row[name], own[name][0], atol=1e-4)

    predict.main([str(export), str(files[1])])
    assert [line.count(",") for line in capsys.readouterr().out.splitlines()] == [2, 2]


def test_the_embedding_is_sent_only_when_asked(export, server, png):
    url, files = "/v1/models/scouting:predict", {"image": png(PHOTOS[1])}
    assert "embedding" not in server.http.post(url, files=files).json()["predictions"][0]
    body = {"instances": [PHOTOS[1].tolist()], "embedding": True}
    answers = [server.http.post(url, files=files, data={"embedding": "true"})]
    answers.append(server.predict(body, "scouting"))
    (expected,) = scaleproof.load(export).embed(PHOTOS[1])
    for answer in answers:
        (row,) = answer.json()["predictions"]
        np.testing.assert_allclose(row["embedding"], expected, atol=1e-5)
    assert "has no output 'embedding'" in server.predict(body).json()["error"]
    assert "true or false" in server.predict(body | {"embedding": 3}, "scouting").json()["error"]


def test_the_sweep_sends_original_pixels_and_places_each_box_in_its_view(export, server, png):
    session, photo = ModelSession(export), PHOTOS[0][None]
    sweep = server.http.post("/models/scouting/zoom", files={"image": png(photo[0])}).json()
    half, whole = (sweep["scales"].index(scale) for scale in (50, 100))

    own = session.run(view_images(photo, (256, 256), "pad", View(zoom=0.5)).numpy())
    np.testing.assert_allclose(sweep["probabilities"][half], own["probabilities"][0], atol=1e-5)
    np.testing.assert_allclose(sweep["boxes"][half], own["box"][0], atol=1e-5)

    own = session.run(photo)  # which fills the middle 60% of a padded view's height
    np.testing.assert_allclose(sweep["probabilities"][whole], own["probabilities"][0], atol=1e-5)
    padded = own["box"][0] * (1, 0.6, 1, 0.6) + (0, 0.2, 0, 0.2)
    np.testing.assert_allclose(sweep["boxes"][whole], padded, atol=1e-5)
    picture = base64.b64decode(sweep["views"][whole].partition(",")[2])
    assert Image.open(io.BytesIO(picture)).size == (256, 256)
