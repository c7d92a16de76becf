"""Finding out that a model from elsewhere expects other pixels, which its file does not say."""

from contextlib import suppress

import numpy as np
from scipy.stats import binomtest

from app.evaluation.results import Results
from app.evaluation.scoring.runner import Candidate
from app.evaluation.scoring.selection import Images
from app.inference.classifier import batch_size_for
from app.inference.settings import ForeignSettings
from pipelines.errors import UserError

_SAMPLE = 96
_LUCK = 0.01
_USUAL = (
    ForeignSettings((0, 1)),
    ForeignSettings((-1, 1)),
    ForeignSettings((0, 1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # torchvision and timm
    ForeignSettings(None, (103.939, 116.779, 123.68), bgr=True),  # Caffe, Keras's VGG and ResNet50
    ForeignSettings(bgr=True),  # OpenCV
)


def pixel_advice(candidate: Candidate, images: Images, results: Results) -> list[str]:
    """Flags that measurably help the model, and what to check if it only guesses.

    This is advice alone: the scored images choose nothing.
    """
    name, flags = candidate.model.name, candidate.model.foreign
    if flags is None:
        return []
    protocol = results.predictions["protocol"].iloc[0]
    advice = [] if flags.is_given or flags.bgr else _better(candidate, images, protocol)
    check = f"If {name} should do better, check --pixel-range and --class-order."
    return advice + [check] * (name in results.guesswork)


def _better(candidate: Candidate, images: Images, protocol: str) -> list[str]:
    model, listed = candidate.model, candidate.data.rows(images.split, protocol)
    scored = np.flatnonzero(listed.index.isin(images.examples.index))
    sample = np.sort(np.random.default_rng(0).permutation(scored)[:_SAMPLE])
    by_scale = candidate.data.scaled(images.split, protocol)
    records = by_scale[min(by_scale, key=lambda scale: abs(scale - 100))]
    pixels, size = records.images_at(sample.tolist()), batch_size_for(model.input_shape)

    def is_right(flags: ForeignSettings) -> np.ndarray:
        # Without flags of its own, the model gets the values as they are.
        batches = (flags.pixels(pixels[at : at + size]) for at in range(0, len(pixels), size))
        answers = np.concatenate([model.probabilities(batch).argmax(1) for batch in batches])
        return answers == listed["label"].to_numpy()[sample]

    now, tried = is_right(ForeignSettings()), {}
    for flags in _USUAL:
        with suppress(UserError):  # a grey model takes no means of three colours
            tried[flags] = is_right(flags)
    flags, best = max(tried.items(), key=lambda item: item[1].sum(), default=(_USUAL[0], now))
    gained, changed = int((best & ~now).sum()), int((best != now).sum())
    if not gained or binomtest(gained, changed, alternative="greater").pvalue > _LUCK:
        return []
    return [
        f"{model.name} seems to expect other pixels. Of {len(now)} images it gets {now.sum()} "
        f"right as scored, and {best.sum()} with {_as_typed(flags)}"
    ]


def _as_typed(flags: ForeignSettings) -> str:
    words = ["--bgr"] * flags.bgr
    for name in ("pixel_range", "pixel_mean", "pixel_std"):
        if (values := getattr(flags, name)) != getattr(ForeignSettings, name):
            words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return " ".join(words)
