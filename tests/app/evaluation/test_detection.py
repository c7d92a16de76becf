"""Matches and average precision, against COCO's definition written out plainly."""

import numpy as np
import pandas as pd
import pytest

from app.evaluation.metrics.detection import CORNERS, average_precision, match
from pipelines.examples import NO_CLASS, Example


def photos_of(boxes, ignored=None):
    """From each photo's pairs of label and corners. The index has gaps, as a split's has."""
    columns = {"boxes": boxes, "ignored": ignored or [[]] * len(boxes)}
    table = {
        name: [tuple(Example("", label, box=tuple(box)) for label, box in own) for own in each]
        for name, each in columns.items()
    }
    return pd.DataFrame(table, 3 * np.arange(len(boxes)))


def candidates_of(rows):
    flat = [(3 * photo, label, probability, *box) for photo, label, probability, box in rows]
    return pd.DataFrame(flat, columns=["photo", "label", "probability", *CORNERS])


def square(left, side=10):
    return left, 0, left + side, side


def overlap(one, other, is_region=False):
    def area(box):
        return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)

    shared = area([*np.maximum(one[:2], other[:2]), *np.minimum(one[2:], other[2:])])
    return shared / (area(one) if is_region else area(one) + area(other) - shared)


def by_definition(photos, candidates, label, least, below=np.inf):
    def counts(box):
        return round(max(box[2] - box[0], box[3] - box[1])) < below

    taken, hits = set(), []
    for row in candidates.query("label == @label").sort_values("probability")[::-1].itertuples():
        box, photo = (row.xmin, row.ymin, row.xmax, row.ymax), photos.loc[row.photo]
        options = [
            (counts(each.box), overlap(box, each.box), (row.photo, each.box))
            for each in photo["boxes"]
            if each.label == label and (row.photo, each.box) not in taken
        ] + [
            (False, overlap(box, each.box, is_region=True), ())
            for each in photo["ignored"]
            if each.label in (label, NO_CLASS)
        ]
        if best := max((each for each in options if each[1] >= least), default=None):
            taken.add(best[2])
            hits += [True] * best[0]
        elif counts(box):
            hits.append(False)
    total = sum(each.label == label and counts(each.box) for own in photos["boxes"] for each in own)
    recall, precision = np.cumsum(hits) / total, np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.mean([precision[recall >= r].max(initial=0) for r in np.linspace(0, 1, 101)])


@pytest.fixture(scope="module")
def crowded():
    """Overlapping objects, ignored regions, and candidates that are loose, twice or wrong."""
    random = np.random.default_rng(0)

    def box(longest):
        corner = random.uniform(0, 100, 2)
        return np.r_[corner, corner + random.uniform(10, longest, 2)]

    boxes = [[(random.integers(2), box(45)) for _ in range(count)] for count in (9, 0, 14, 5, 8)]
    ignored = [[(0, box(90))], [(NO_CLASS, box(90))], [], [(1, box(90))], []]
    rows = [
        (photo, label ^ (random.random() < 0.1), random.random(), corners + random.normal(0, 2, 4))
        for photo, own in enumerate(boxes)
        for label, corners in own
        for _ in range(random.integers(3))
    ]
    rows += [(n % 5, n % 3, random.random() ** 2, box(35)) for n in range(90)]
    return photos_of(boxes, ignored), candidates_of(rows)


def test_average_precision_is_cocos(crowded):
    scores = average_precision(*crowded)
    assert scores.index.tolist() == [0, 1]  # Class 2 has only false alarms.
    for label, row in scores.iterrows():
        each = [by_definition(*crowded, label, least) for least in np.linspace(0.5, 0.95, 10)]
        small = by_definition(*crowded, label, 0.5, below=30)
        assert row.tolist() == pytest.approx([each[0], small, np.mean(each)])
        assert 0 < row["ap50_95"] < row["ap50"] < 1


def test_the_matches_give_the_same_average_precision_and_that_of_any_resample(crowded):
    photos, candidates = crowded
    matches, units = match(*crowded), pd.Series(range(5), photos.index)
    assert len(matches.candidates) < len(candidates)
    weights = np.array([[1, 1, 1, 1, 1], [2, 1, 0, 0, 1], [0, 5, 0, 0, 0]])
    whole, resampled, empty = matches.weighted_average_precision(units, weights)
    assert whole == pytest.approx(average_precision(*crowded)["ap50"].mean())
    drawn = [0, 0, 3, 12]
    copies = [candidates.query("photo == @old").assign(photo=new) for new, old in enumerate(drawn)]
    expected = average_precision(photos.loc[drawn].reset_index(), pd.concat(copies))
    assert resampled == pytest.approx(expected["ap50"].mean())
    assert np.isnan(empty)


def test_a_photo_may_have_hundreds_of_objects():
    boxes = [square(20 * n) for n in range(300)]
    candidates = candidates_of((0, 0, 0.9, box) for box in boxes)
    scores = average_precision(photos_of([[(0, box) for box in boxes]]), candidates)
    assert scores.loc[0].tolist() == pytest.approx([1, 1, 1])


def test_no_candidates_and_no_objects():
    photos, none = photos_of([[(0, square(0, 30))], []]), candidates_of([])
    assert average_precision(photos, none).loc[0].fillna(-1).tolist() == [0, -1, 0]
    assert (match(photos, none).counts(0.5), match(photos, none).best_threshold()) == ((0, 0), 0.5)
    alarm = candidates_of([(1, 0, 0.7, square(0))])
    assert average_precision(photos[1:], alarm).empty
    assert match(photos[1:], alarm).counts(0.5) == (0, 1)


@pytest.mark.parametrize(
    ("hits", "false_alarms", "expected"),
    [
        ([0.9, 0.8, 0.6], [0.7, 0.2, 0.1], 0.4),
        ([0.9, 0.8], [], 0.4),
        ([0.9, 0.5], [0.5, 0.5, 0.5], 0.7),  # No threshold parts equal probabilities.
        ([0.9, 0.6], [0.8, 0.7], 0.3),  # Two gaps give an F1 of 2/3.
    ],
)
def test_the_threshold_is_the_middle_of_the_best_gap(hits, false_alarms, expected):
    photos = photos_of([[(0, square(20 * n)) for n in range(len(hits))]])
    rows = [(0, 0, each, square(20 * n)) for n, each in enumerate(hits + false_alarms)]
    matches = match(photos, candidates_of(rows))
    assert matches.best_threshold() == pytest.approx(expected)
    assert matches.f1(expected) == max(map(matches.f1, np.linspace(0, 1, 41)))
    assert matches.objects["probability"].tolist() == hits
