"""Families: the examples that must stay on one side of every split.

Identical images, the images of one group, near duplicates, and files whose names say that they are
copies or frames of one thing are related, and so is whatever is related to any of them.
"""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipelines.splits.near_duplicates import components, near_families
from pipelines.splits.signatures import as_array, from_hex_hashes, hex_hashes

Seen = Mapping[str, str]
"""The images that a model has seen: each one's digest, and its perceptual hash if it has one."""

# Roboflow names augmented copies NAME_jpg.rf.HASH, and a video's frames NAME_mp4-17_jpg.rf.HASH.
_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]{8,}\.[^/]*$")
_FRAME = re.compile(r"(.+[_.](?:mp4|mov|avi|mkv|webm|m4v))-+(?:t-)?\d+(?:_\w+)?$", re.IGNORECASE)
_GAP_BETWEEN_FOLDERS = 1000
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clusters:
    """Clusters of near duplicates. Each field has one value for each example."""

    ids: np.ndarray
    hex_hashes: list[str]
    resembles_seen: np.ndarray


def find_clusters(
    examples: pd.DataFrame, seen: Seen | None = None, *, flipped: bool = True
) -> Clusters:
    """The near duplicates among examples that have signatures, and between them and `seen`."""
    contents, digests = pd.factorize(examples["digest"])
    distinct = examples.drop_duplicates("digest")
    absent = [text for digest, text in (seen or {}).items() if text and digest not in digests]
    found = np.concatenate([as_array(distinct["signature"]), from_hex_hashes(absent)])
    # A photo with boxes may hold several classes, so all such photos get label 0.
    labels = np.full(len(found), -1)
    labels[: len(distinct)] = 0 if _has_boxes(examples) else distinct["label"]
    places = _places(distinct["source"])
    elsewhere = places.max() + _GAP_BETWEEN_FOLDERS * np.arange(1, len(absent) + 1)
    places = np.concatenate([places, elsewhere])
    families, fixed = near_families(found, labels, places, flipped=flipped)
    if fixed.any() and not seen:
        _log.info(
            f"{fixed.sum():,} images share one scene, as from a fixed camera, so only the closest "
            "count as copies. If they are recordings, name those with --group-pattern."
        )
    found["flat"][fixed] = 100  # so that later images from that camera are judged as strictly
    own, others = np.split(families, [len(distinct)])
    texts = np.array(hex_hashes(found[: len(distinct)]), object)[contents].tolist()
    near = joined(own[contents], _named_alike(examples))
    return Clusters(near, texts, np.isin(near, near[np.isin(own, others)[contents]]))


def families_of(examples: pd.DataFrame, near: np.ndarray | None = None) -> np.ndarray:
    same = examples["digest"] if near is None else near
    return joined(same, examples["group"].mask(examples["group"] == ""))


def joined(first: pd.Series | np.ndarray, second: pd.Series) -> np.ndarray:
    """Number the components that equal values of either key connect. `second` may have gaps."""
    (ones, distinct), twos = pd.factorize(first), pd.factorize(second)[0]
    has, nodes = twos >= 0, len(distinct) + len(twos)
    return components(nodes, ones[has], twos[has] + len(distinct))[ones]


def _has_boxes(examples: pd.DataFrame) -> bool:
    """Whether the rows are objects or whole photos, and not images with one label each."""
    return "box" in examples or "boxes" in examples


def _named_alike(examples: pd.DataFrame) -> pd.Series:
    copies = [_COPY.search(source) for source in examples["source"]]
    videos = [frame and frame[1] for frame in (copy and _FRAME.match(copy[1]) for copy in copies)]
    lengths = Counter(videos)
    # Two classes may each have their own 1.jpg, but one photo holds boxes of several.
    labels = examples["label"] * (not _has_boxes(examples))
    photos = [copy and f"{copy[1]}/{label}" for copy, label in zip(copies, labels, strict=True)]
    times, sizes = Counter(photos), Counter(labels)
    names, fewest = [], 50 if _has_boxes(examples) else 10
    # Ignore a name that covers much of the data: it is either a long video, which its content
    # divides into scenes, or a name that many unrelated uploads shared.
    for photo, video, label in zip(photos, videos, labels, strict=True):
        is_common = times[photo] > max(0.2 * sizes[label], fewest)
        is_clip = video and lengths[video] <= 0.2 * len(videos)
        names.append(video if is_clip else None if is_common else photo)
    return pd.Series(names, dtype=object)


def _places(sources: pd.Series) -> np.ndarray:
    """Each file's position in its folder, where frame 9 comes before frame 10."""
    padded = sources.str.replace(r"\d+", lambda digits: digits[0].zfill(12), regex=True)
    folders = pd.factorize(padded.str.rpartition("/")[0], sort=True)[0]
    order = np.lexsort((pd.factorize(padded, sort=True)[0], folders))
    return np.argsort(order) + _GAP_BETWEEN_FOLDERS * folders
