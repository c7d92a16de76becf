import logging

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.near_duplicates import CHANGES, arrow, families, noise_frame, recompressed, track
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.splits import near_duplicates
from pipelines.splits.assignment import Splits
from pipelines.splits.signatures import as_array, hex_hashes, signatures_of
from scaleproof.errors import UserError
from tests.scenery import photo, save_classes

RANDOM = np.random.default_rng


def splits_of(folder, **flags):
    settings = DataSettings(str(folder), **flags)
    splits = Splits(open_source(settings), settings)
    return {name: splits.rows(name)["source"].tolist() for name in ("train", "validation", "test")}


def product(seed):
    image = Image.new("RGB", (160, 160), "white")
    image.paste(photo(seed, 90, 70), (45, 35))
    return image


def originals(sources):
    return {source.rpartition("-")[0] for source in sources}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_joins_its_original_and_no_stranger(change):
    photos = [photo(seed) for seed in range(30)]
    found = families([*photos, *(CHANGES[change](each, RANDOM(0)) for each in photos)])
    assert found[:30].tolist() == found[30:].tolist()
    assert len(set(found)) == 30


def test_copies_are_found_in_a_set_too_large_to_compare_in_full(monkeypatch):
    monkeypatch.setattr(near_duplicates, "_ALL_PAIRS_UP_TO", 0)
    monkeypatch.setattr(near_duplicates, "_LEAF", 40)
    photos = [photo(seed, 48, 48) for seed in range(300)]
    found = families([*photos, *(CHANGES["30% brighter"](each, None) for each in photos)])
    assert np.mean(found[:300] == found[300:]) >= 0.99
    assert len(set(found[:300])) == 300


@pytest.mark.parametrize("all_pairs_up_to", [0, 4096])
def test_flipped_copies_join_their_originals(all_pairs_up_to, monkeypatch):
    monkeypatch.setattr(near_duplicates, "_ALL_PAIRS_UP_TO", all_pairs_up_to)
    monkeypatch.setattr(near_duplicates, "_LEAF", 40)
    photos = [photo(seed, 48, 48) for seed in range(150)]
    flips = [ImageOps.mirror, ImageOps.flip, lambda image: image.rotate(180)] * 50
    copies = [recompressed(flip(each), 80) for flip, each in zip(flips, photos, strict=True)]
    found = families([*photos, *copies])
    assert np.mean(found[:150] == found[150:]) >= 0.99
    assert len(set(found[:150])) == 150


def test_mirrored_copies_share_a_split_but_a_stored_run_keeps_its_own(tmp_path):
    save_classes(tmp_path, lambda seed: [photo(seed), ImageOps.mirror(photo(seed))], count=10)
    assert [len(originals(each)) for each in splits_of(tmp_path).values()] == [14, 2, 4]
    earlier = splits_of(tmp_path, reading_version=4)
    assert earlier == splits_of(tmp_path, near_duplicates=False)
    assert originals(earlier["train"]) & originals(earlier["test"])


def test_many_copies_of_a_product_on_white_are_one_family():
    copies = (recompressed(product(seed), 60 + 5 * n) for seed in range(20) for n in range(8))
    assert families(copies).tolist() == np.repeat(range(20), 8).tolist()


def test_a_trimmed_copy_on_a_plain_ground_is_found():
    products = [product(seed) for seed in range(60)]
    found = families([*products, *(each.crop((4, 4, 160, 160)) for each in products)])
    assert np.mean(found[:60] == found[60:]) >= 0.95
    assert len(set(found[:60])) == 60


@pytest.mark.parametrize("others", [6, 0])
def test_a_long_clip_is_no_fixed_camera(tmp_path, others):
    def clip(seed):
        wide, length = (
            photo(seed, 300, 400),
            80 if seed == 0 else 8 * (seed >= 1000 or seed <= others),
        )
        return [wide.crop((2 * at, 0, 2 * at + 200, 200)).reduce(4) for at in range(length)]

    save_classes(tmp_path, clip, count=7)
    if not others:
        with pytest.raises(UserError, match="Too few images to split in class 'a'"):
            splits_of(tmp_path)
    else:
        assert sum(len(originals(each)) for each in splits_of(tmp_path).values()) == 14


def test_a_name_that_many_uploads_shared_joins_nothing(tmp_path):
    for seed in range(40):
        (folder := tmp_path / "ab"[seed % 2]).mkdir(exist_ok=True)
        photo(seed).save(folder / f"image_jpg.rf.{seed:032x}.png")
    assert [len(each) for each in splits_of(tmp_path).values()] == [28, 4, 8]


def test_the_frames_of_a_track_stay_in_one_split(tmp_path, caplog):
    random = RANDOM(0)
    save_classes(tmp_path, lambda seed: track(photo(seed), random), count=5)
    with caplog.at_level(logging.INFO, "pipelines"):
        train, validation, test = map(originals, splits_of(tmp_path).values())
    assert (len(train), len(validation), len(test), len(train | validation | test)) == (6, 2, 2, 10)
    assert "Found 10 families of near duplicates, with 300 images" in caplog.text
    assert len(originals(splits_of(tmp_path, near_duplicates=False)["test"])) > 8


@pytest.mark.parametrize(
    "draw", [lambda r, seed: arrow(r, 90 * (seed // 1000)), lambda r, _: noise_frame(r)]
)
def test_images_that_are_merely_alike_split_in_proportion(tmp_path, draw):
    random = RANDOM(0)
    save_classes(tmp_path, lambda seed: [draw(random, seed)], count=100)
    assert [len(each) for each in splits_of(tmp_path).values()] == [144, 16, 40]


def test_a_fixed_camera_does_not_make_one_family_of_everything(tmp_path):
    random, stage = RANDOM(0), np.asarray(photo(0))

    def shot(seed):
        return [Image.fromarray(np.uint8(random.normal(stage, 6).clip(0, 255)))]

    save_classes(tmp_path, shot, count=50)
    assert [len(each) for each in splits_of(tmp_path).values()] == [72, 8, 20]


def test_one_video_for_each_class_cannot_be_split(tmp_path):
    save_classes(tmp_path, lambda seed: track(photo(seed), RANDOM(0)), count=1)
    with pytest.raises(UserError, match=r"Too few images.*--no-near-duplicates"):
        splits_of(tmp_path)


def test_a_near_copy_in_the_users_own_test_split_is_left_out(tmp_path, caplog):
    save_classes(tmp_path / "train", lambda seed: [photo(seed)], count=6)
    save_classes(tmp_path / "test", lambda seed: [photo(seed + 5).reduce(2)], count=3)
    assert originals(splits_of(tmp_path)["test"]) == {f"test/{c}/{n}" for c in "ab" for n in (1, 2)}
    assert "Leaving 2 test images out of the score" in caplog.text


@pytest.mark.parametrize("stem", ["IMG_{seed}_jpg", "clip{seed}_mp4-{copy}_jpg"])
def test_roboflows_names_join_what_no_longer_looks_alike(tmp_path, stem):
    for seed in range(20):
        (folder := tmp_path / "ab"[seed % 2]).mkdir(exist_ok=True)
        for copy in range(3):
            name = f"{stem.format(seed=seed, copy=copy)}.rf.{100 * seed + copy:032x}.png"
            photo(100 * seed + copy).save(folder / name)
    found = [
        {int(name[-36:-4], 16) // 100 for name in each} for each in splits_of(tmp_path).values()
    ]
    assert [len(each) for each in found] == [14, 2, 4]


def test_the_hash_that_runs_store_never_changes():
    rows, columns = np.mgrid[:60, :80]
    pixels = np.uint8((rows * columns // 9 + 3 * (rows // 7) ** 2) % 256)[..., None]
    (found,) = hex_hashes(as_array(signatures_of([pixels])))
    stored = "0010276f7d3047cd5ef3313c6d0a50f9270674fcad83525a54e5211dbb218a4e00"
    assert (int(found, 16) ^ int(stored, 16)).bit_count() <= 2  # processors round differently
