"""Why an object was missed, and what a false alarm lies on. The kinds follow TIDE (Bolya 2020)."""

import numpy as np
import pandas as pd

from app.evaluation.metrics.detection import CORNERS, OVERLAP, Matches, overlaps

OTHER_CORNERS = [f"other_{corner}" for corner in CORNERS]
_TOUCHING = 0.1


def misses(matches: Matches, threshold: float) -> pd.DataFrame:
    """The objects that are not found, each with its `cause` and any candidate behind that."""
    objects, candidates = matches.objects, matches.candidates
    missed = objects[~(objects["probability"] >= threshold)]
    missed = _with_nearest(missed, _false_alarms(candidates, threshold))
    causes = {
        "wrong class": missed["overlap"].ge(OVERLAP) & (missed["other_label"] != missed["label"]),
        "loose box": missed["other_label"] == missed["label"],
        "below the threshold": missed["probability"].notna(),
    }
    return missed.assign(cause=np.select([*causes.values()], [*causes], "not seen"))


def false_alarms(matches: Matches, threshold: float) -> pd.DataFrame:
    """The most probable first, each with its `cause` and any object that it lies on."""
    alarms = _with_nearest(_false_alarms(matches.candidates, threshold), matches.objects)
    is_same, covers = alarms["other_label"] == alarms["label"], alarms["overlap"] >= OVERLAP
    causes = {"wrong class": covers & ~is_same, "duplicate": covers, "loose box": is_same}
    return alarms.assign(cause=np.select([*causes.values()], [*causes], "background"))


def _false_alarms(candidates: pd.DataFrame, threshold: float) -> pd.DataFrame:
    return candidates[~candidates["is_hit"] & (candidates["probability"] >= threshold)]


def _with_nearest(boxes: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Add the other box that each overlaps most: by half, or slightly if it is of its class."""
    nearest, overlap = np.full(len(boxes), -1), np.zeros(len(boxes))
    others = others.reset_index(drop=True)
    in_photo = others.groupby("photo").indices
    for photo, own in boxes.groupby("photo").indices.items():
        if photo in in_photo:
            ours, theirs = boxes.iloc[own], others.iloc[in_photo[photo]]
            table = overlaps(ours[CORNERS].to_numpy(), theirs[CORNERS].to_numpy())
            is_same = np.equal.outer(ours["label"].to_numpy(), theirs["label"].to_numpy())
            table[table < np.where(is_same, _TOUCHING, OVERLAP)] = 0
            overlap[own] = table.max(1)
            nearest[own] = np.where(table.any(1), theirs.index[table.argmax(1)], -1)
    found = others[["label", *CORNERS]].reindex(nearest).add_prefix("other_")
    return boxes.assign(overlap=overlap, **found.set_axis(boxes.index))
