"""Matching a detector's candidates to the labelled objects, as COCO does, and scoring them.

`photos` are rows of `PreparedData.photos`. `candidates` has a row for each box that a model offers,
with no threshold: `photo` (the index of its row), `label`, `probability` and `CORNERS` in pixels.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from faster_coco_eval import COCO, COCOeval_faster, mask
from scipy.sparse import coo_array

from pipelines.examples import NO_CLASS

CORNERS = ["xmin", "ymin", "xmax", "ymax"]
OVERLAP = 0.5
"""The least intersection over union of a candidate and the object that it finds."""
SMALL = 30
"""An object is small if its longer side has fewer pixels."""

_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Matches:
    """The most probable candidates choose first, so the matches hold for every threshold."""

    objects: pd.DataFrame
    """As `boxes_of` gives them, with the `probability` of the candidate that finds each, or NaN."""
    candidates: pd.DataFrame
    """With `is_hit`, the most probable first. Those that lie in ignored regions are left out."""

    def counts(self, threshold: float) -> tuple[int, int]:
        """The objects found, and the false alarms."""
        hits = self.candidates["is_hit"][self.candidates["probability"] >= threshold]
        return int(hits.sum()), int((~hits).sum())

    def f1(self, threshold: float) -> float:
        found, false_alarms = self.counts(threshold)
        return 2 * found / max(found + false_alarms + len(self.objects), 1)

    def best_threshold(self) -> float:
        """The middle of the gap between two probabilities that gives the best F1; 0.5 if no hit.

        Of equally good gaps it takes the widest, which leaves new photos the most room.
        """
        found = self.candidates["is_hit"].to_numpy().cumsum()
        if not found.any():
            return 0.5
        above = self.candidates["probability"].to_numpy(float)
        gaps = above - np.append(above[1:], 0)
        f1 = 2 * found / (np.arange(1, len(found) + 1) + len(self.objects))
        best = np.lexsort((gaps, np.where(gaps > 0, f1, -1)))[-1]
        return float(above[best] - gaps[best] / 2)

    def weighted_average_precision(self, units: pd.Series, weights: np.ndarray) -> np.ndarray:
        """Mean average precision for each row of `weights` (draws, units), for a bootstrap.

        `units` has each photo's column in `weights`. A draw that has no object gives NaN.
        """
        scores = []
        by_class = dict(iter(self.candidates.groupby("label")))
        for label, objects in self.objects.groupby("label"):
            own = by_class.get(label, self.candidates.iloc[:0])
            hit, unit = own["is_hit"].to_numpy(), units.loc[own["photo"]].to_numpy()
            # Only the precision at each hit matters, so count the false alarms before each one.
            places, shape = (hit.cumsum()[~hit], unit[~hit]), (hit.sum() + 1, weights.shape[1])
            before = coo_array((np.ones(len(places[0])), places), shape).tocsr()[:-1]
            false, true = (before @ weights.T).T.cumsum(1), weights[:, unit[hit]].cumsum(1)
            precision = np.pad(true / np.maximum(true + false, 1), [(0, 0), (0, 1)])
            precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            totals = weights[:, units.loc[objects["photo"]]].sum(1)
            scores.append(
                [
                    curve[np.searchsorted(found / total, _RECALLS)].mean() if total else np.nan
                    for curve, found, total in zip(precision, true, totals, strict=True)
                ]
            )
        return pd.DataFrame(scores, columns=range(len(weights)), dtype=float).mean().to_numpy()


def boxes_of(photos: pd.DataFrame, column: str = "boxes") -> pd.DataFrame:
    """A row for each of the photos' `boxes` or `ignored` regions."""
    rows = [
        (photo, each.source, each.label, *each.box)
        for photo, boxes in photos[column].items()
        for each in boxes
    ]
    types = {"photo": photos.index.dtype, "source": object, "label": int}
    types |= dict.fromkeys(CORNERS, float)
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def longer_sides(boxes: pd.DataFrame) -> np.ndarray:
    """In whole pixels."""
    return np.rint(_corner_and_size(boxes[CORNERS].to_numpy())[:, 2:].max(1)).astype(int)


def overlaps(boxes: np.ndarray, others: np.ndarray, *, are_regions: bool = False) -> np.ndarray:
    """(boxes, others): intersection over union or, for regions, over the box's own area."""
    if not (len(boxes) and len(others)):
        return np.zeros((len(boxes), len(others)))
    return mask.iou(_corner_and_size(boxes), _corner_and_size(others), [are_regions] * len(others))


def match(photos: pd.DataFrame, candidates: pd.DataFrame) -> Matches:
    """Each candidate takes the free object of its class that it overlaps most, if by `OVERLAP`."""
    objects, regions = boxes_of(photos), boxes_of(photos, "ignored")
    ranked = candidates.sort_values(["probability", "photo"], ascending=[False, True])
    ranked = ranked.reset_index(drop=True)
    corners, labels = ranked[CORNERS].to_numpy(), ranked["label"].to_numpy()
    in_photo, none = ranked.groupby("photo").indices, np.zeros(0, int)

    def table(photo: object, boxes: pd.DataFrame, are_regions: bool) -> np.ndarray:
        own, theirs = in_photo.get(photo, none), boxes["label"].to_numpy()
        each = overlaps(corners[own], boxes[CORNERS].to_numpy(), are_regions=are_regions)
        return each * ((labels[own, None] == theirs) | (theirs == NO_CLASS))

    finders, is_hit = np.full(len(objects), -1), np.zeros(len(ranked), bool)
    for photo, boxes in objects.groupby("photo"):
        free = table(photo, boxes, False)
        for row in np.flatnonzero(free.max(1) >= OVERLAP):
            best = len(boxes) - 1 - free[row, ::-1].argmax()  # Of equals, COCO takes the last.
            if free[row, best] >= OVERLAP:
                finders[boxes.index[best]] = finder = in_photo[photo][row]
                is_hit[finder], free[:, best] = True, 0
    is_ignored = np.zeros(len(ranked), bool)
    for photo, boxes in regions.groupby("photo"):
        is_ignored[in_photo.get(photo, none)] = table(photo, boxes, True).max(1) >= OVERLAP
    return Matches(
        objects.assign(probability=ranked["probability"].reindex(finders).to_numpy()),
        ranked.assign(is_hit=is_hit)[is_hit | ~is_ignored],
    )


def average_precision(photos: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
    """COCO's scores, by the label of each class that has objects. `.mean()` gives their means.

    `ap50` is at an overlap of a half, `ap50_small` the same for `SMALL` objects (NaN if there are
    none), and `ap50_95` the mean over overlaps from 0.5 to 0.95. Unlike in COCO's own ranking, a
    photo may have more than 100 candidates.
    """
    regions, scores = boxes_of(photos, "ignored"), {}
    for label, objects in boxes_of(photos).groupby("label"):  # singly, to bound the memory
        crowds = regions[regions["label"].isin([label, NO_CLASS])]
        truth = pd.concat([objects.assign(iscrowd=0), crowds.assign(iscrowd=1)])
        own = candidates[candidates["label"] == label].rename(columns={"probability": "score"})
        ids = pd.Index(truth["photo"]).union(pd.Index(own["photo"])).unique()
        evaluation = COCOeval_faster(_coco(truth, ids), _coco(own, ids), "bbox")
        evaluation.params.maxDets = [max(len(own), 1)]
        evaluation.params.areaRng = [[0, np.inf], [0, SMALL - 1]]
        evaluation.params.areaRngLbl = ["all", "small"]
        evaluation.evaluate()
        evaluation.accumulate()
        # From (overlaps, recalls, classes, sizes, caps), where -1 stands for no objects.
        means = evaluation.eval["precision"][:, :, 0, :, 0].mean(1)
        scores[label] = means[0, 0], means[0, 1] if means[0, 1] >= 0 else np.nan, means[:, 0].mean()
    return pd.DataFrame.from_dict(scores, "index", float, ["ap50", "ap50_small", "ap50_95"])


def _coco(boxes: pd.DataFrame, photos: pd.Index) -> COCO:
    """Boxes of one class. COCO selects sizes by `area`, so that holds the longer side."""
    annotations = boxes.filter(["iscrowd", "score"]).assign(
        id=np.arange(1, len(boxes) + 1),
        image_id=photos.get_indexer(boxes["photo"]) + 1,
        category_id=1,
        bbox=_corner_and_size(boxes[CORNERS].to_numpy()).tolist(),
        area=longer_sides(boxes).astype(float),
    )
    images = [{"id": number + 1} for number in range(len(photos))]
    records = annotations.to_dict("records")
    return COCO({"images": images, "categories": [{"id": 1}], "annotations": records})


def _corner_and_size(corners: np.ndarray) -> np.ndarray:
    corners = corners.astype(float)
    return np.ascontiguousarray(np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]))
