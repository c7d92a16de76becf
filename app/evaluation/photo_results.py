"""The results of the protocol `photos`: its tables, and the sentences that sum them up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from app.evaluation.metrics.breakdown import sentences
from app.evaluation.metrics.detection import CORNERS, SMALL, longer_sides
from app.evaluation.metrics.photos import PhotoScores
from app.evaluation.metrics.recall import Recall, whole_percent
from app.evaluation.scoring.columns import OBJECT_PIXELS, stored_name
from app.reporting.tables import write_csv
from scaleproof.wording import counted

_BY_NAMES = {"images": "objects"} | {f"accuracy{x}": f"recall{x}" for x in ("", "_low", "_high")}


@dataclass(frozen=True)
class PhotoResults:
    """Each table starts with `model`, and has the name of its file."""

    models: Sequence[PhotoScores]
    by_columns: tuple[str, ...] = ()

    @property
    def detectors(self) -> list[PhotoScores]:
        return [model for model in self.models if model.threshold is not None]

    @cached_property
    def breakdowns(self) -> dict[str, dict[str, Recall]]:
        """By column and detector: the size, and then the columns of `--by`."""
        detectors = [model for model in self.detectors if len(model.found)]
        return {
            column: {model.name: model.recall_by(column) for model in detectors}
            for column in dict.fromkeys([OBJECT_PIXELS, *self.by_columns])
            if detectors and stored_name(column) in detectors[0].found
        }

    @cached_property
    def objects(self) -> pd.DataFrame:
        return pd.concat((model.table for model in self.models), ignore_index=True)

    @cached_property
    def objects_by(self) -> pd.DataFrame:
        tables = (each.table for own in self.breakdowns.values() for each in own.values())
        return pd.concat(tables, ignore_index=True).rename(columns=_BY_NAMES)

    @cached_property
    def objects_thresholds(self) -> pd.DataFrame:
        return pd.concat((model.thresholds for model in self.detectors), ignore_index=True)

    @cached_property
    def detections(self) -> pd.DataFrame:
        """A row for each labelled object and each false alarm."""
        return pd.concat(map(_detections, self.detectors), ignore_index=True)

    @cached_property
    def photo_labels(self) -> pd.DataFrame:
        tables = (
            each.photos[["source"]].assign(
                objects=each.photos["boxes"].map(len),
                label=each.labels,
                is_right=each.is_label_right,
            )
            for each in self.models
        )
        names = [model.name for model in self.models]
        return pd.concat(tables, keys=names, names=["model"]).reset_index("model")

    @cached_property
    def headlines(self) -> list[str]:
        said, named = [], len(self.models) > 1
        for model in self.models:
            name = model.name if named else "the model"
            if sizes := self.breakdowns.get(OBJECT_PIXELS, {}).get(model.name):
                said.append(f"On whole photos, {name} finds {sizes.sizes_found()}")
            scores = _scores(model.table.iloc[0], name)
            whose = "Its" if scores else f"On whole photos, {name}'s"
            said.append(" ".join([*scores, _labels(model, whose)]).strip())
        said += [_verdict(each, self.detectors[0]) for each in self.detectors[1:]]
        for own in (own for name, own in self.breakdowns.items() if name != OBJECT_PIXELS):
            said += sentences(own, named=named)
        return list(filter(None, said))

    def write(self, folder: Path, *, named: bool) -> list[str]:
        names = ["objects", "photo_labels"]
        names += ["detections", "objects_thresholds"] if self.detectors else []
        names += ["objects_by"] if self.breakdowns else []
        for name in names:
            table = getattr(self, name)
            table = table if named else table.drop(columns="model")
            write_csv(table, folder / f"{name}.csv", {"value"})
        return names


def _detections(model: PhotoScores) -> pd.DataFrame:
    found = model.matches.objects.drop(index=model.misses.index)
    outcomes = {"found": found, "missed": model.misses, "false alarm": model.false_alarms}
    rows = pd.concat(outcomes, names=["outcome"]).reset_index("outcome")
    rows = rows.sort_values("photo", kind="stable").reset_index(drop=True)
    columns = {
        "model": model.name,
        "source": model.photos["source"].loc[rows["photo"]].to_numpy(),
        "outcome": rows["outcome"],
        "cause": rows["cause"],
        "class": [model.class_names[label] for label in rows["label"]],
        "probability": rows["probability"].astype(float).round(6),
    }
    return pd.DataFrame(columns).assign(**rows[CORNERS].round(1), object_pixels=longer_sides(rows))


def _scores(row: pd.Series, name: str) -> list[str]:
    if pd.isna(row["threshold"]):
        return []
    mean, low, high = (
        f"{each:.{2 if each >= 0.1 else 3}f}" for each in row.filter(like="per_photo")
    )
    rate = f"{mean} a photo ({low} to {high})"
    alarms = f"{counted(int(row['false_alarms']), 'false alarm')} in "
    alarms += counted(int(row["photos"]), "photo")
    start = f"At a threshold of {row['threshold']:.3g}, {name}"
    if not row["objects"]:
        return [f"{start} raises {alarms} without objects: {rate}."]
    found = f"{int(row['found']):,} of {counted(int(row['objects']), 'object')}"
    mean = f"{row['ap50']:.2f}"
    if pd.notna(row["ap50_low"]):
        mean += f" ({row['ap50_low']:.2f} to {row['ap50_high']:.2f})"
    small = f", and {row['ap50_small']:.2f} for objects under {SMALL} pixels"
    return [
        f"{start} finds {found}, with {alarms}: {rate}.",
        f"Mean average precision is {mean} at an overlap of a half"
        f"{small if pd.notna(row['ap50_small']) else ''}.",
    ]


def _labels(model: PhotoScores, whose: str) -> str:
    right = model.is_label_right
    if right.empty:
        return ""
    share, low, high = map(whole_percent, model.table.iloc[0].filter(like="label_accuracy"))
    empty = right[~model.photos["boxes"].map(bool)[right.index]]
    said = f"{whose} plain label is right for {share} of {counted(len(right), 'photo')} "
    said += f"({low} to {high})"
    if 0 < len(empty) < len(right):
        said += f", including {empty.sum():,} of the {len(empty):,} without an object"
    return f"{said}."


def _verdict(model: PhotoScores, baseline: PhotoScores) -> str:
    """From the paired bootstrap of the difference in mean average precision."""
    low, high = model.interval_of(model.resampled - baseline.resampled)
    if pd.isna(low):
        return ""
    if high < 0:
        model, baseline, low, high = baseline, model, -high, -low
    own, other = (each.table["ap50"].iloc[0] for each in (model, baseline))
    start = f"No clear difference between {model.name} and {baseline.name}"
    start = f"{model.name} is better than {baseline.name}" if low > 0 else start
    return (
        f"{start} on whole photos: a mean average precision of {own:.3f} against {other:.3f}, "
        f"{own - other:+z.3f} (95% interval {low:+z.3f} to {high:+z.3f})."
    )
