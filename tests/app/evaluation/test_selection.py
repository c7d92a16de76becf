from dataclasses import replace

import numpy as np
import pytest

from app.evaluation.scoring.selection import (
    count_vanished,
    sample_by_class,
    seen_by,
    split_to_score,
)
from pipelines.settings import DataSettings
from pipelines.sources import open_source


@pytest.mark.parametrize(
    ("splits", "scored"),
    [([""], "all"), (["train", "val"], "validation"), (["train", "val", "test"], "test")],
)
def test_a_foreign_model_is_scored_on_the_held_out_split_or_on_all(tmp_path, paint, splits, scored):
    for seed, split in enumerate(splits):
        paint(tmp_path / split, counts=(1, 1, 1), seed=seed)
    assert split_to_score(open_source(DataSettings(str(tmp_path))), []) == scored


def test_a_published_test_split_keeps_an_image_that_it_shares(tmp_path, make_run, colour_model):
    images = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), np.uint8)
    labels = np.arange(24) % 3
    arrays = {"x_train": images[:20], "y_train": labels[:20]}
    np.savez(tmp_path / "a.npz", **arrays, x_test=images[19:], y_test=labels[19:])
    run, _, data = make_run(tmp_path / "run", tmp_path / "a.npz", colour_model())
    test_digests = set(data.source.examples.query("split == 'test'")["digest"])

    assert len(seen_by([run], data.source) & test_digests) == 1
    assert not seen_by([run], replace(data.source, is_published=True)) & test_digests


def test_a_new_photo_of_a_seen_group_counts_as_seen(tmp_path, paint, make_run):
    def write_table():
        files = sorted(tmp_path.glob("*/*.png"))
        rows = [f"{file},{file.parent.name},{file.parent.name}{file.stem[-1]}" for file in files]
        (tmp_path / "photos.csv").write_text("\n".join(["path,label,group", *rows]))

    paint(tmp_path, seed=0)
    write_table()
    run, *_ = make_run(tmp_path / "run", tmp_path / "photos.csv")
    paint(tmp_path, seed=1)  # a second photo in every group
    write_table()
    grown = open_source(run.manifest().data)
    assert len(seen_by([run], grown)) == 2 * len(run.seen())
    assert count_vanished([run], grown) == 0


def test_a_sample_is_even_seeded_and_drawn_from_the_allowed_images():
    labels = np.repeat([0, 1, 2], [300, 300, 40])
    allowed = np.arange(len(labels)) % 2 == 0
    sample = sample_by_class(labels, allowed, 100, seed=0)
    assert np.bincount(labels[sample]).tolist() == [100, 100, 20]
    assert allowed[sample].all()
    assert (sample == sample_by_class(labels, allowed, 100, seed=0)).all()
    assert (sample != sample_by_class(labels, allowed, 100, seed=1)).any()
