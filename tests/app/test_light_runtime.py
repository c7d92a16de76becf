"""ONNX exports without TensorFlow, against their SavedModels.

`make test-runtime` runs this in a real installation of `runtime/`, named by `SCALEPROOF_RUNTIME`.
Otherwise this environment stands in, with the heavy packages hidden.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import scaleproof
from app.exporting.exporter import export_run
from app.runs import Run
from scaleproof import tensorflow_setup
from scaleproof.inference.predictor import Predictor, open_version
from scaleproof.interface.model import Model
from tests.squares import photo

pytest.importorskip("tf2onnx", reason="needs the `onnx` extra")

CHECKOUT = Path(__file__).parents[2]
INSTALLED = os.environ.get("SCALEPROOF_RUNTIME")
HEAVY = {"tensorflow", "keras", "scipy", "sklearn", "matplotlib", "pyarrow", "h5py", "av"}
HEAVY |= {"imagecodecs"}
REINSTALL = "pip uninstall -y scaleproof-runtime && pip install ."


@pytest.fixture(scope="module")
def project(colours, finder, picture, tmp_path_factory):
    """A folder with `models/`, `photos/` and `boxes.csv`. The model `old` has no ONNX file."""
    folder = tmp_path_factory.mktemp("project")
    for run in (colours, finder):
        copy = Run(shutil.copytree(run.folder, folder / run.name))
        export_run(copy, export_to=folder / "models", format="onnx")
    without_onnx = shutil.ignore_patterns("*.onnx")
    shutil.copytree(folder / "models/colours", folder / "models/old", ignore=without_onnx)
    (folder / "photos").mkdir()
    for at, pixels in enumerate([photo(), picture(1, 90, 61), picture(2), photo([])]):
        Image.fromarray(pixels).save(folder / f"photos/{at}.png")
    rows = ["path,xmin,ymin,xmax,ymax", "photos/1.png,5,9,40,70", "photos/0.png,0,0,90,50"]
    (folder / "boxes.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="module")
def start(project, tmp_path_factory):
    """Start the light runtime's Python in the project."""
    hiding = tmp_path_factory.mktemp("hiding")
    (hiding / "sitecustomize.py").write_text(f"import sys; sys.modules |= dict.fromkeys({HEAVY})")
    python = Path(INSTALLED, "bin/python").absolute() if INSTALLED else sys.executable
    path = "" if INSTALLED else os.pathsep.join([str(hiding), str(CHECKOUT)])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": project}
    return lambda *words: subprocess.Popen(
        [python, *words], env=os.environ | {"PYTHONPATH": path}, **options
    )


@pytest.fixture(scope="module")
def light(start):
    def finish(*words, status=0):
        out, err = (process := start(*words)).communicate()
        assert process.returncode == status, err
        return err if status else out

    return finish


@pytest.fixture
def saved_model(project, monkeypatch):
    monkeypatch.chdir(project)
    return lambda name: Model(Predictor(project / "models" / name / "1"))


def assert_close(actual, expected):
    expected = expected[actual.columns].reset_index(drop=True).fillna(np.nan)
    pd.testing.assert_frame_equal(actual.fillna(np.nan), expected, check_dtype=False, atol=1e-3)


def test_its_requirements_are_among_the_full_installations():
    full, own = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (CHECKOUT, CHECKOUT / "runtime")
    )
    listed = [own["dependencies"], *own["optional-dependencies"].values()]
    assert set().union(*listed) <= set(full["dependencies"])
    assert all(own[key] == full[key] for key in ("requires-python", "scripts", "license"))


@pytest.mark.skipif(not INSTALLED, reason="`make test-runtime` installs it")
def test_it_takes_under_400_megabytes():
    files = (file for file in Path(INSTALLED).glob("lib/**/*") if file.is_file())
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    print(f"The light runtime takes {megabytes:.0f} MB.")
    assert 100 < megabytes < 400


@pytest.mark.slow
def test_the_command_gives_the_saved_models_rows(light, saved_model):
    def rows(*words):
        text = light("-m", "scaleproof", "predict", *words, "--json")
        return pd.DataFrame(json.loads(text)).drop(
            columns=["box", "scale", "is_known"], errors="ignore"
        )

    colours, finder = saved_model("colours"), saved_model("finder")
    assert_close(rows("colours", "photos", "--top-k", "4"), colours.predict("photos", top_k=4))
    assert_close(rows("models/finder", "photos", "--objects"), finder.objects("photos"))
    given = rows("models/colours/1/model.onnx", "--boxes", "boxes.csv")
    assert_close(given, colours.predict(boxes="boxes.csv"))


@pytest.mark.slow
def test_python_gives_the_saved_models_rows(light, saved_model):
    calls = {
        "colours": "model.predict('photos/1.png', boxes=[[5, 9, 40, 70]])",
        "finder": "model.predict(boxes=model.objects('photos').dropna(subset='label'))",
    }
    lines = [f"model = load('models/{n}'); print({c}.to_json())" for n, c in calls.items()]
    printed = light("-c", "\n".join(["from scaleproof import load", *lines]))
    for line, (name, call) in zip(printed.splitlines(), calls.items(), strict=True):
        actual = pd.read_json(io.StringIO(line), dtype=False).reset_index(drop=True)
        assert_close(actual, eval(call, {"model": saved_model(name)}))


@pytest.mark.slow
def test_the_server_gives_the_saved_models_answers(start, saved_model, project):
    with start("-m", "scaleproof", "serve", "models", "--port", "0") as server:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                said += (line := server.stderr.readline())
                assert line, said
            assert REINSTALL in said, "for the version that has no model.onnx"
            with httpx.Client(base_url=address[0], trust_env=False, timeout=60) as client:
                for name in ("colours", "finder"):
                    files = {"image": (project / "photos/0.png").read_bytes()}
                    answer = client.post(f"/v1/models/{name}:predict", files=files)
                    [own] = answer.raise_for_status().json()["predictions"]
                    [expected] = saved_model(name).predict("photos/0.png").itertuples()
                    assert own["label"] == expected.label
                    assert max(own["probabilities"]) == pytest.approx(expected.probability, 1e-3)
                    client.get(f"/v1/models/{name}/metadata").raise_for_status()
                    client.post(f"/models/{name}/zoom", files=files).raise_for_status()
        finally:
            server.terminate()


@pytest.mark.slow
def test_what_needs_tensorflow_names_the_full_installation(light):
    script = """
import contextlib, io, pathlib, scaleproof
from scaleproof.__main__ import main

pathlib.Path("boxes.parquet").touch()
for words in ("prepare", "train", "tune", "evaluate colours", "analyze colours", "export colours",
              "predict models/old photos", "predict colours --boxes boxes.parquet"):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main(words.split())
        except SystemExit as exit:
            print(exit.code, said.getvalue().strip())
for call, path in ((scaleproof.train, None), (scaleproof.evaluate, "colours"),
                   (scaleproof.load, "colours"), (scaleproof.load, "models/old")):
    try:
        call(path)
    except scaleproof.UserError as error:
        print(2, error)
"""
    lines = light("-c", script).splitlines()
    assert len(lines) == 12
    assert [line for line in lines if not (line[0] == "2" and line.endswith(REINSTALL))] == []


@pytest.mark.slow
def test_files_that_need_an_extra_name_it(light, picture, tmp_path):
    floats = picture(0).astype(np.float32) / 255
    tifffile.imwrite(tmp_path / "deflated.tif", floats, compression="zlib")
    tifffile.imwrite(tmp_path / "lzw.tif", floats, compression="lzw")
    tifffile.imwrite(tmp_path / "predicted.tif", floats, compression="zlib", predictor=True)
    tifffile.imwrite(tmp_path / "usual.tif", picture(0), compression="lzw")
    (tmp_path / "clip.mp4").write_bytes(bytes(99))
    said = light("-m", "scaleproof", "predict", "colours", tmp_path, status=2)
    refused = re.findall(r"Cannot classify \S*/(\S+): .*`pip install (\w+)`", said)
    assert dict(refused) == {
        "clip.mp4": "av",
        "lzw.tif": "imagecodecs",
        "predicted.tif": "imagecodecs",
    }
    assert "Could not classify 3 " in said


@pytest.mark.slow
@pytest.mark.skipif(tensorflow_setup.may_see_gpu(), reason="a GPU runs the SavedModel")
def test_the_full_installation_imports_only_what_the_job_needs(project):
    script = f"""
import sys, scaleproof
model = scaleproof.load("models/colours")
assert not {HEAVY | {"app", "pipelines", "pandas", "tyro"}} & set(sys.modules)
from scaleproof.__main__ import main
main(["predict", "models/finder", "photos", "--objects"])
assert not {HEAVY | {"pandas"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=project, check=True)


@pytest.mark.slow
def test_a_version_runs_in_onnx_runtime_unless_it_cannot_or_has_a_gpu(
    project, tmp_path, monkeypatch
):
    version = shutil.copytree(project / "models/colours/1", tmp_path / "1")
    has_gpu = False
    monkeypatch.setattr("scaleproof.inference.predictor.sees_gpu", lambda: has_gpu)
    assert not open_version(version).uses_tensorflow
    assert open_version(project / "models/old/1").uses_tensorflow
    has_gpu = True
    assert open_version(version).uses_tensorflow
    (version / "saved_model.pb").rename(tmp_path / "saved_model.pb")
    assert not open_version(version).uses_tensorflow

    has_gpu = False
    (tmp_path / "saved_model.pb").rename(version / "saved_model.pb")
    shutil.copy(project / "models/finder/1/model.onnx", version)
    assert open_version(version).uses_tensorflow, "the ONNX file is another model's"
    (version / "model.onnx").write_text("cut short")
    with pytest.raises(scaleproof.UserError, match=r"Cannot load .*model\.onnx"):
        open_version(version)
