"""Whether a stamp, strip or frame predicts the class, judged from the training images.

One quick classifier is cross-validated on the images' border, and again on their middle. It is a
diagonal linear discriminant that favours the cells in which the classes differ most, so that a
small logo is not lost among the other pixels. The two are compared by d', the distance between the
classes' scores in standard deviations, which still grows where accuracy has reached 100%.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pipelines.thumbnails import SIDE, blurred, pooled
from scaleproof.wording import some

_CELL, _FOLDS, _FEWEST_A_CLASS, _MOST_SUSPECTS = 4, 5, 5, 10
_PLACES = (np.indices((SIDE // _CELL,) * 2).reshape(2, -1).T + 0.5) * 2 * _CELL / SIDE - 1
"""Each cell's centre, from -1 to 1 down and across."""
# The border is the outer 19% of each side. The middle begins at 28%, beyond letterbox bars.
_IS_BORDER, _MIDDLE = np.abs(_PLACES).max(1) > 0.625, slice(18, SIDE - 18)
_OPPONENT_COLOURS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)


def border_finding(
    images: np.ndarray, labels: np.ndarray, class_names: Sequence[str]
) -> str | None:
    """What to tell the user if the border tells classes apart much better than the middle does.

    `images` are `thumbnails` of the `sampled` training images, and `labels` index `class_names`.
    """
    is_kept = np.bincount(labels)[labels] >= _FEWEST_A_CLASS
    present, numbers = np.unique(labels[is_kept], return_inverse=True)
    if len(present) < 2:
        return None
    batches = np.array_split(images[is_kept], len(numbers) // 32 + 1)
    border = _standardized([_cells(batch)[:, _IS_BORDER] for batch in batches])
    middle = _standardized([_cells(batch[..., _MIDDLE, _MIDDLE]) for batch in batches])
    return _finding(border, middle, numbers, np.array([*class_names], object)[present])


def _finding(
    border: np.ndarray, middle: np.ndarray, labels: np.ndarray, names: np.ndarray
) -> str | None:
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    suspects = _suspects(border, labels, folds)
    targets = suspects[labels]
    outer, outer_accuracy = _measured(_held_out_scores(border, targets, folds), targets)
    error = np.sqrt(1 / targets.sum(0) + 1 / (~targets).sum(0))  # of d'
    inner = inner_accuracy = np.zeros(len(outer))
    for scores in _middle_scores(middle, targets, folds):
        inner, inner_accuracy = np.maximum((inner, inner_accuracy), _measured(scores, targets))
        lead = outer - np.maximum(1.5 * np.maximum(inner, 0.5) + 4 * error, 2.0)
        is_clear = (lead > 0) & (outer_accuracy >= np.maximum(inner_accuracy + 0.05, 0.8))
        if not is_clear.any():
            return None
    best = np.argmax(lead * is_clear)
    fewer, more = sorted((names[suspects[:, best]], names[~suspects[:, best]]), key=len)
    others = some(more) if len(more) == 1 else "the other classes"
    return (
        "The border, and not the rest of the image, tells the classes apart, so the score may be "
        f"too high. On the training images, a quick classifier tells {some(fewer)} from {others} "
        f"with {outer_accuracy[best]:.0%} accuracy by {_place(border, targets[:, [best]])} alone, "
        f"and with {inner_accuracy[best]:.0%} by the middle. Look there for a stamp, strip or "
        "frame, remove it from all images, and train again."
    )


def _suspects(border: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """bool (classes, k): sets of classes to test against the rest.

    They are the classes with the most unusual borders, each alone and with those that resemble it.
    """
    alone = np.eye(labels.max() + 1, dtype=bool)
    averaging = _sides(alone[labels])[0].T
    means = (averaging @ border.reshape(len(border), -1)).reshape(-1, *border.shape[1:])
    alone = alone[:, np.argsort(-_strengths(means).max(1))[:_MOST_SUSPECTS]]
    scores = averaging @ _held_out_scores(border, alone[labels], folds)
    alike = scores > (scores.max(0) + np.quantile(scores, 0.1, axis=0)) / 2
    return np.unique(np.hstack([alone, alike[:, alike.any(0)]]), axis=1)


def _middle_scores(
    middle: np.ndarray, targets: np.ndarray, folds: np.ndarray
) -> Iterator[np.ndarray]:
    """Held-out scores from several classifiers, the cheapest first. The best one counts."""
    anywhere = _standardized([np.stack([middle.mean(1), middle.std(1)], axis=1)])
    yield _held_out_scores(anywhere, targets, folds, sparse=False)
    yield _held_out_scores(middle, targets, folds)
    # Kernel ridge regression, whose leave-one-out scores have a closed form.
    flat = middle.reshape(len(middle), -1)
    products = flat @ flat.T / flat.shape[1]
    kernel = np.exp(products / 2 - np.add.outer(products.diagonal(), products.diagonal()) / 4)
    kernel += 0.2 * np.inner(*[anywhere.reshape(len(flat), -1)] * 2) / anywhere[0].size
    inverse = np.linalg.inv(kernel + 0.05 * np.eye(len(flat), dtype=np.float32))
    wanted = targets - targets.mean(0)
    yield wanted - inverse @ wanted / inverse.diagonal()[:, None]


def _held_out_scores(
    features: np.ndarray, targets: np.ndarray, folds: np.ndarray, *, sparse: bool = True
) -> np.ndarray:
    """(n, k) for features (n, cells, depth) and a yes-or-no question in each column of targets."""
    flat, scores = features.reshape(len(features), -1), np.empty(targets.shape, np.float32)
    squares = np.square(flat)
    for fold in range(_FOLDS):
        inside, outside = _sides(targets, known=folds != fold)
        yes, no = inside.T @ flat, outside.T @ flat
        variances = ((inside + outside).T @ squares - yes**2 - no**2) / 2 + 0.1
        weights = (yes - no) / variances
        if sparse:
            gaps = ((yes - no) / np.sqrt(variances)).reshape(-1, *features.shape[1:])
            weights *= (np.abs(gaps) * _focus(gaps)[..., None]).reshape(weights.shape)
        found = flat @ weights.T
        found = (found - ((inside + outside) * found).sum(0) / 2) / (found.std(0) + 1e-9)
        scores[folds == fold] = found[folds == fold]
    return scores


def _sides(targets: np.ndarray, known: np.ndarray | bool = True) -> np.ndarray:
    """(2, n, k): the weights that average the known images inside each target, and outside it."""
    sides = np.stack([targets, ~targets]) & np.reshape(known, (-1, 1))
    return (sides / sides.sum(1, keepdims=True)).astype(np.float32)


def _strengths(gaps: np.ndarray) -> np.ndarray:
    """(k, cells) from (k, cells, depth). A few large gaps outweigh many small ones."""
    return np.sqrt(np.square(np.square(gaps)).mean(2))


def _focus(gaps: np.ndarray) -> np.ndarray:
    strengths = _strengths(gaps)
    return (strengths / (strengths.max(1, keepdims=True) + 1e-9) + 1e-3) ** 3


def _measured(scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's d', and its balanced accuracy at the best threshold."""
    sides = _sides(targets)
    means = (sides * scores).sum(1)
    deviations = np.sqrt((sides * np.square(scores - means[:, None])).sum(1))
    order = np.argsort(-scores, axis=0, kind="stable")
    margins = np.take_along_axis(sides[0] - sides[1], order, 0).cumsum(0)
    return (means[0] - means[1]) / (deviations.mean(0) + 1e-3), (1 + margins.max(0)) / 2


def _place(border: np.ndarray, target: np.ndarray) -> str:
    inside, outside = _sides(target)
    focus = _focus(np.tensordot((inside - outside).T, border, 1))[0]
    centre = focus @ _PLACES[_IS_BORDER] / focus.sum()
    axes = zip(centre, (("top", "bottom"), ("left", "right")), strict=True)
    words = [ends[int(at > 0)] for at, ends in axes if abs(at) > 0.5]
    return " ".join(["the", *words, ("border", "edge", "corner")[len(words)]])


def _cells(images: np.ndarray) -> np.ndarray:
    """(n, cells, depth): each cell's colours, fine detail, and contrast down and across."""
    pixels = (_OPPONENT_COLOURS @ images.reshape(len(images), 3, -1)).reshape(images.shape)
    detail = pixels - blurred(pixels, 1.0)
    detail /= np.sqrt(blurred(np.square(detail), 1.5)) + 2
    contrasts = (np.log(pooled(np.abs(each), 2) + 0.5) for each in np.gradient(pixels, axis=(2, 3)))
    grid, parts = images.shape[-1] // _CELL, []
    for maps in (pooled(pixels, 2), detail, *contrasts):
        split = maps.reshape(len(images), 3, grid, -1, grid, maps.shape[-1] // grid)
        parts.append(split.transpose(0, 2, 4, 1, 3, 5).reshape(len(images), grid**2, -1))
    return np.concatenate(parts, axis=2)


def _standardized(batches: list[np.ndarray]) -> np.ndarray:
    features = np.concatenate(batches)
    features -= features.mean(0)
    features /= np.sqrt(np.einsum("ncd,ncd->cd", features, features) / len(features)) + 0.02
    return features
