"""The untrained parts of a model that scans."""

import keras
import numpy as np
from safetensors.numpy import load_file

from app.layers.backbones.transformer import PatchTokens
from app.layers.head import Head
from app.layers.image_classifier import ImageClassifier
from app.layers.objects.overview import Overview
from app.layers.scan.windows import ContrastNormalization, ScanWindows
from app.models import convnet, sicnn
from app.models.backbones import load_backbone, mobile
from app.models.backbones.scaling import read_json, stated_scaling
from app.models.task import Task
from app.recipes import hub
from app.recipes.networks import Convnet, Pretrained, Sicnn
from scaleproof.errors import UserError

_GREY = 115.0
_SIZE, _COMPONENTS = 32, 160
_OVERVIEW_SIDE = 518
"""DINOv2's own, at which its position embeddings are not resampled."""
_SMALL = Convnet(widths=(24, 48, 96))
_TIED = Sicnn(widths=(24, 48, 96), flip=False, response_normalization=False)


def scan_backbone(name: str, sample: np.ndarray) -> keras.Model:
    """A MobileNet or an EfficientNet as far as stride 16, on pixels from 0 to 255.

    Squeeze-and-excitation would make each cell depend on the whole image. Its gates are therefore
    fixed at their means over `sample` (n, height, width, channels), and folded into the kernels.
    """
    hub.fetch(name)
    config = read_json((folder := hub.folder_of(name)) / hub.CONFIG)
    if not (mobile.can_build(config) and (scaling := stated_scaling(folder))):
        raise UserError(
            f"--scan-backbone takes a MobileNet or an EfficientNet of timm, not {name}."
        )
    weights, (scale, offset) = load_file(folder / hub.WEIGHTS), np.array(scaling, "float32")
    # The pixels' scaling is folded into the first layer, which saves a pass over the photo.
    stem, centre = weights["conv_stem.weight"], (_GREY * scale + offset)[:, None, None]
    weights["bn1.running_mean"] = weights["bn1.running_mean"] - (stem * centre).sum((1, 2, 3))
    stem = stem * scale[:, None, None]
    weights["conv_stem.weight"] = stem if sample.shape[-1] == 3 else stem.sum(1, keepdims=True)

    def built() -> tuple[keras.Model, dict[str, keras.KerasTensor]]:
        images = keras.Input((None, None, sample.shape[-1]), dtype="float32")
        stages, gates = mobile.stages(config, weights, images - _GREY, last_stride=16)
        fine = [maps for stride, maps in stages if stride == 8][-1:]
        coarse = [maps for stride, maps in stages if stride == 16]
        return keras.Model(images, fine + coarse, name="scan_backbone"), gates

    model, gates = built()
    for kernel, values in keras.Model(model.input, gates)(sample).items() if gates else ():
        weights[kernel] = weights[kernel] * np.mean(values, axis=(0, 1, 2))[:, None, None]
    weights = {key: values for key, values in weights.items() if ".se." not in key}
    return built()[0]


def small_windows(count: int, spans: tuple[float, ...] = (0.5, 0.6, 0.72)) -> ScanWindows:
    """A column for each span. One of 0.6 shows 1.25 times the object's side."""
    return ScanWindows(count, 2.07, 2 * _SIZE, _SIZE, spans, name="windows")


def new_overview(network: Pretrained) -> Overview | None:
    """With the patches and positions of a transformer. None for any other backbone."""
    backbone = load_backbone(network, (_OVERVIEW_SIDE, _OVERVIEW_SIDE))
    own = next((each for each in backbone.model.layers if isinstance(each, PatchTokens)), None)
    if network.is_file or not own or own.patch[0] != own.patch[1]:
        return None
    sizes = (own.patch[0], own.grid[0], own.width, own.leading)
    components = min(_COMPONENTS, 2 * own.width)
    overview = Overview(*sizes, backbone.scale, backbone.offset, components, name="overview")
    overview.patches.set_weights(own.get_weights())
    return overview


def window_classifier(reader: str, channels: int, classes: int) -> ImageClassifier:
    """A network to train from scratch. Its output 0 is the background."""
    task = Task((_SIZE, _SIZE, channels), classes, mean_image=0.0, channel_std=1.0)
    pixels = keras.Input(task.input_shape)
    x = ContrastNormalization()(pixels)
    if reader == "sicnn":
        features = keras.layers.Rescaling(0.1)(sicnn.features(x, _TIED, task))
    else:
        features = convnet.features(x, _SMALL, task)
    head = window_head(classes, [keras.layers.Dropout(0.2)])
    return ImageClassifier(keras.Model(pixels, features, name="reader"), head)


def window_head(classes: int, hidden: list[keras.Layer]) -> Head:
    classifier = keras.layers.Dense(1 + classes, kernel_initializer="zeros", name="logits")
    return Head(classifier, hidden=hidden, name="head")
