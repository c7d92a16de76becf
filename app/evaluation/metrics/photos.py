"""One model's scores on whole photos. Their intervals treat a family of photos as one sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from app.evaluation.metrics import detection, mistakes
from app.evaluation.metrics.intervals import accuracy_row, bootstrap_interval
from app.evaluation.metrics.recall import Recall, as_answers
from app.reporting.tables import ALL
from scaleproof.inference.labels import UNKNOWN

SCORE_COLUMNS = [
    *("model", "class", "photos", "objects", "threshold", "found"),
    *("recall", "recall_low", "recall_high", "precision", "false_alarms"),
    *("false_alarms_per_photo", "false_alarms_per_photo_low", "false_alarms_per_photo_high"),
    *("ap50", "ap50_low", "ap50_high", "ap50_small", "ap50_95"),
    *("label_accuracy", "label_accuracy_low", "label_accuracy_high"),
]
_RESAMPLES, _AT_ONCE = 1000, 100
_FEWEST_FAMILIES = 5
"""With objects. The resamples of fewer vary too little to give an interval."""
_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True, eq=False)
class PhotoScores:
    name: str
    class_names: Sequence[str]
    photos: pd.DataFrame
    labels: pd.Series
    """Each photo's plain `label`, or NaN if that is a class which is not scored."""
    candidates: pd.DataFrame
    threshold: float | None
    """None for a model that finds no objects. Only its labels are scored."""
    columns: pd.DataFrame
    """Those of `example_columns`, by each object's `source`."""

    @cached_property
    def matches(self) -> detection.Matches:
        return detection.match(self.photos, self.candidates)

    @cached_property
    def misses(self) -> pd.DataFrame:
        return mistakes.misses(self.matches, self.threshold or 0)

    @cached_property
    def false_alarms(self) -> pd.DataFrame:
        return mistakes.false_alarms(self.matches, self.threshold or 0)

    @cached_property
    def found(self) -> pd.DataFrame:
        """A predictions table with a row for each object."""
        objects = self.matches.objects
        families = self._families.loc[objects["photo"]].to_numpy()
        answers = as_answers(~objects.index.isin(self.misses.index), objects["source"], families)
        return answers.assign(model=self.name).join(self.columns, on="source")

    def recall_by(self, column: str) -> Recall:
        return Recall(self.found, column)

    @cached_property
    def is_label_right(self) -> pd.Series:
        """It names an object or an ignored region of the photo, or is `unknown` for no object."""

        def is_right(label: str, boxes: tuple, ignored: tuple) -> bool:
            names = {self.class_names[each.label] for each in boxes + ignored if each.label >= 0}
            return label in names or (label == UNKNOWN and not boxes)

        rows = self.photos[self.labels.notna()]
        judged = map(is_right, self.labels.dropna(), rows["boxes"], rows["ignored"])
        return pd.Series(list(judged), rows.index, bool)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Its rows of `objects.csv`: all classes, and then each with objects or false alarms."""
        right = self.is_label_right
        families = self._families.loc[right.index].to_numpy()
        labelled = as_answers(right.to_numpy(), self.photos["source"][right.index], families)
        objects = self.matches.objects["label"]
        rows = [{"class": ALL, "objects": len(objects)} | _rate("label_accuracy", labelled)]
        if self.threshold is not None:
            precisions = detection.average_precision(self.photos, self.candidates)
            low, high = self.interval_of(self.resampled)
            rows[0] |= self._at_threshold(self.found, self.false_alarms)
            rows[0] |= {**precisions.mean(), "ap50_low": low, "ap50_high": high}
            alarms = self.false_alarms["label"]
            for label in sorted({*objects, *alarms}):
                rows.append(
                    {"class": self.class_names[label], **precisions.reindex([label]).iloc[0]}
                    | self._at_threshold(
                        self.found[objects == label], self.false_alarms[alarms == label]
                    )
                )
        table = pd.DataFrame(rows, columns=SCORE_COLUMNS)
        return table.assign(model=self.name, photos=len(self.photos))

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """What other thresholds would give."""
        levels = sorted({*_THRESHOLDS, self.threshold or 0})
        found, false_alarms = np.array([*map(self.matches.counts, levels)]).T
        columns = {
            "recall": found / (len(self.found) or np.nan),
            "false_alarms_per_photo": false_alarms / len(self.photos),
        }
        return pd.DataFrame({"model": self.name, "threshold": levels} | columns)

    @cached_property
    def resampled(self) -> np.ndarray:
        """Mean average precision in each resample. Models on the same photos share the draws."""
        score = self.matches.weighted_average_precision
        return np.concatenate([score(self._families, weights) for weights in self._draws()])

    def interval_of(self, resampled: np.ndarray) -> tuple[float, float]:
        """Of a score that rests on the photos with objects."""
        if self._families[self.photos["boxes"].map(bool)].nunique() < _FEWEST_FAMILIES:
            return np.nan, np.nan
        return bootstrap_interval(resampled[~np.isnan(resampled)], self.found)

    def _at_threshold(self, found: pd.DataFrame, alarms: pd.DataFrame) -> dict[str, Any]:
        hits, count = found["predicted_class"].cat.codes.to_numpy(int).sum(), len(alarms)
        low, high = self._alarm_interval(alarms)
        return _rate("recall", found) | {
            "objects": len(found),
            "threshold": self.threshold,
            "found": hits,
            "precision": hits / (hits + count or np.nan),
            "false_alarms": count,
            "false_alarms_per_photo": count / len(self.photos),
            "false_alarms_per_photo_low": low,
            "false_alarms_per_photo_high": high,
        }

    def _alarm_interval(self, alarms: pd.DataFrame) -> tuple[float, float]:
        """The bootstrap's, but no narrower than Poisson's: resamples of no alarm never have one."""
        sizes, count = np.bincount(self._families), len(alarms)
        counts = np.bincount(self._families.loc[alarms["photo"]], minlength=len(sizes))
        rates = np.concatenate([(each @ counts) / (each @ sizes) for each in self._draws()])
        low, high = bootstrap_interval(rates, self._families.to_frame("group"))
        exact = np.nan_to_num(gammaincinv([count, count + 1], [0.025, 0.975])) / len(self.photos)
        return min(low, exact[0]), max(high, exact[1])

    def _draws(self) -> Iterator[np.ndarray]:
        """(resamples, families): how often each family is drawn, a few resamples at a time."""
        count, random = self._families.max() + 1, np.random.default_rng(0)
        for _ in range(_RESAMPLES // _AT_ONCE):
            yield random.multinomial(count, np.full(count, 1 / count), _AT_ONCE)

    @cached_property
    def _families(self) -> pd.Series:
        return pd.Series(pd.factorize(self.photos["family"])[0], self.photos.index)


def _rate(name: str, answers: pd.DataFrame) -> dict[str, Any]:
    row = accuracy_row(answers)
    return {name + end: row[f"accuracy{end}"] for end in ("", "_low", "_high")}
