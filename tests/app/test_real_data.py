"""`train` and `evaluate` with no flag that a newcomer would not know, on data as people have it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import scaleproof
from app import evaluate, train
from app.runs import Run
from app.train import parse_flags
from benchmarks.near_duplicates import CHANGES, arrow
from pipelines.settings import DataSettings
from pipelines.views.geometry import fit_images
from tests.scenery import photo, save_classes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]
SMALL = ["--recipe", "plain", "--image-size", "16", "--protocol", "unscaled", "--no-export"]
SMALL += ["--backbone", "none", "--batch-size", "16", "--precision", "float32"]


def burst(seed):
    return [CHANGES["3% cut off"](photo(seed), np.random.default_rng(shot)) for shot in range(3)]


@pytest.fixture(scope="module")
def bursts(tmp_path_factory):
    """A run on bursts whose classes have nothing to tell them apart."""
    folder = tmp_path_factory.mktemp("bursts")
    save_classes(folder / "photos", burst, count=20)
    flags = ["--data", str(folder / "photos"), "--out", str(folder / "run"), "--epochs", "10"]
    train.main([*SMALL, *flags, "--widths", "16"])
    return folder


def scored(folder):
    return pd.read_csv(folder / "predictions.csv")


def test_bursts_earn_no_score_and_the_run_says_so_first(bursts, capsys):
    assert scored(bursts / "run").groupby("group").size().tolist() == [3] * 8
    page = Run(bursts / "run").report_path.read_text()
    assert page.index("no better than guessing") < page.index('class="cards"')
    assert "120 images form 40 families" in page
    train.main(["--out", str(bursts / "run"), "--resume"])
    assert capsys.readouterr().out.startswith("run is no better than guessing")


def test_evaluate_knows_a_near_copy_of_a_training_image_without_the_original(bursts, tmp_path):
    def copy(seed):
        return [(ImageOps.mirror(photo(seed)) if seed % 2 else photo(seed)).reduce(2)]

    save_classes(tmp_path / "copies", copy, count=22)
    flags = ["--data", str(tmp_path / "copies"), "--protocol", "center-crops"]
    evaluate.main([str(bursts / "run"), *flags, "--out", str(tmp_path / "out")])
    new = {f"{name}/{scene}-0.png" for name in "ab" for scene in (20, 21)}
    tested = {source[:-5] + "0.png" for source in scored(bursts / "run")["source"]}
    assert set(scored(tmp_path / "out")["source"]) == new | tested


def test_a_copied_model_is_not_scored_on_what_it_saw(bursts, tmp_path):
    shutil.copy(Run(bursts / "run").model_path, tmp_path / "copy.keras")
    flags = [
        "--data",
        str(bursts / "photos"),
        "--protocol",
        "unscaled",
        "--out",
        str(tmp_path / "o"),
    ]
    evaluate.main([str(tmp_path / "copy.keras"), *flags])
    assert set(scored(tmp_path / "o")["source"]) == set(scored(bursts / "run")["source"])


def test_boxes_train_in_scenes_and_every_object_is_counted(tmp_path, capsys):
    """Of each photo's two objects only one has room for `scenes`."""
    rows = ["path,label,xmin,ymin,xmax,ymax"]
    for number in range(30):
        image, label = photo(number, 120, 160), ("black", "white")[number % 2]
        for box in ((70, 50, 90, 70), (0, 0, 30, 12)):
            image.paste(label, box)
            rows.append(",".join([f"{number}.png", label, *map(str, box)]))
        image.save(tmp_path / f"{number}.png")
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    flags = "--recipe robust --image-size 16 --widths 8 --scout-widths 4 --scout-images 640"
    flags += " --epochs 6 --batch-size 8 --no-export --precision float32"
    train.main(
        [*flags.split(), "--data", str(tmp_path / "boxes.csv"), "--out", str(tmp_path / "r")]
    )
    assert "scenes scores 6 of 12 objects. It leaves out 6 too large" in capsys.readouterr().err
    scales = Run(tmp_path / "r").scales().set_index(["protocol", "scale"])
    assert scales["images"]["scenes"].tolist() == [6] * 6 + [36]
    assert (
        scales["accuracy"]["scenes", "100"] == 1 > scales["accuracy"]["scenes-painted-out", "100"]
    )
    assert pd.read_csv(tmp_path / "r/by.csv")["images"].sum() == 12


def test_a_run_inherits_what_its_backbone_saw_even_from_a_copied_file(bursts, tmp_path):
    earlier = Run(bursts / "run")
    shutil.copy(earlier.model_path, tmp_path / "copy.keras")
    grown = save_classes(tmp_path / "grown", lambda seed: [photo(seed)], count=40)
    flags = ["--data", str(grown), "--backbone", str(tmp_path / "copy.keras")]
    train.main([*SMALL, *flags, "--split-seed", "1", "--epochs", "1", "--out", str(tmp_path / "r")])
    unseen = {source[:-5] + "0.png" for source in scored(earlier.folder)["source"]}
    unseen |= {f"{name}/{scene}-0.png" for name in "ab" for scene in range(20, 40)}
    tested = set(scored(tmp_path / "r")["source"])
    assert tested < unseen
    assert 0 < len(tested) < 16  # the size of the test split
    assert Run(tmp_path / "r").seen().keys() > earlier.seen().keys()


def test_left_and_right_arrows_are_learned_and_the_choice_is_stored(tmp_path, capsys):
    random = np.random.default_rng(0)
    save_classes(tmp_path / "in", lambda seed: [arrow(random, 180 * (seed // 1000))], count=80)
    flags = [*SMALL, "--data", str(tmp_path / "in"), "--widths", "8", "16", "--epochs", "5"]
    train.main([*flags, "--out", str(tmp_path / "run")])
    run = Run(tmp_path / "run")
    assert "Not mirroring images: that would confuse 'a' with 'b'" in capsys.readouterr().err
    assert run.scales()["accuracy"].min() > 0.95
    assert not run.manifest().recipe.augmentation.mirror
    assert not parse_flags(flags).plan.conflicts(run.manifest())
    forced = parse_flags([*flags, "--mirror"]).plan
    assert forced.conflicts(run.manifest()) == ["--mirror is True, but the run has False"]


def test_a_strip_that_gives_the_class_away_is_said_first(tmp_path, capsys):
    def shots(seed):
        image = photo(seed)
        image.paste("black", (0, 88, 128 * (seed >= 1000), 96))
        return [image]

    save_classes(tmp_path / "in", shots, count=20)
    run, said = Run(tmp_path / "run"), "The border, and not the rest of the image, tells"
    flags = [*SMALL, "--data", str(tmp_path / "in"), "--widths", "4", "--epochs", "1"]
    for resume in ([], ["--resume"]):
        train.main([*flags, "--out", str(run.folder), *resume])
        assert capsys.readouterr().out.startswith(said)
    assert f'lead">{said}' in run.report_path.read_text()
    scaleproof.train(out=run.folder, resume=True)
    assert said in capsys.readouterr().err
    assert scaleproof.evaluate(run.folder, out=tmp_path / "out").headlines[0].startswith(said)


def test_by_default_the_edges_of_a_wide_frame_reach_the_model():
    frame = np.zeros((1, 36, 64, 1), np.uint8)
    frame[:, :, [0, 1, -2, -1]] = 255
    fitted = fit_images(frame, (32, 32), DataSettings().fit).numpy()[0, ..., 0]
    expected = Image.fromarray(frame[0, ..., 0]).resize((32, 32), Image.BICUBIC)
    np.testing.assert_allclose(fitted, expected, atol=1)


def test_a_run_checks_by_before_it_trains_and_resumes_whatever_it_is(tmp_path, capsys):
    files = sorted(save_classes(tmp_path / "photos", lambda seed: [photo(seed)], 20).glob("*/*"))
    table = pd.DataFrame({"path": files, "label": [file.parent.name for file in files]})
    table.assign(distance_m=[1, 2] * 20).to_csv(tmp_path / "table.csv", index=False)
    out = ["--out", str(tmp_path / "run")]
    flags = [*SMALL, *out, "--data", str(tmp_path / "table.csv"), "--epochs", "1", "--widths", "8"]
    with pytest.raises(SystemExit, match="2"):
        train.main([*flags, "--by", "distance"])
    assert "'distance_m'" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()

    train.main([*flags, "--by", "distance_m"])
    assert "Accuracy by distance_m" in capsys.readouterr().out
    by = pd.read_csv(tmp_path / "run/by.csv")
    assert ",".join(by.columns) == "column,value,images,accuracy,accuracy_low,accuracy_high"
    assert by["images"].tolist() == scored(tmp_path / "run").groupby("distance_m").size().tolist()
    train.main([*out, "--resume", "--by", "image_pixels"])
    table.to_csv(tmp_path / "table.csv", index=False)
    train.main([*out, "--resume"])
