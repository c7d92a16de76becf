"""`tfds:NAME`: an image classification set of TensorFlow Datasets."""

import logging
import os
from dataclasses import replace

import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core import naming, registered, visibility
from tensorflow_datasets.core.utils import gcs_utils

from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.choosing import source_from_chosen_files
from pipelines.sources.source import SPLIT_WORDS, Source
from pipelines.sources.spool import Spool
from pipelines.sources.tfds_download import FetchError, download_and_prepare
from scaleproof.errors import UserError
from scaleproof.progress import track
from scaleproof.wording import counted, first_line

_ALTERNATIVES = (
    "Without a download, --data also takes an .npz file, a folder of IDX files, a folder of class "
    "folders, or a CSV of paths and labels. Leave --data out for the built-in sample."
)
_LONGEST_REASON = 2000  # An error may quote a whole example.
_log = logging.getLogger(__name__)


def open_tfds(name: str, settings: DataSettings) -> Source:
    _keep_off_google_cloud()
    builder = _builder(name)
    image_key, label_key = _keys(name, builder.info)
    if not builder.is_prepared():
        _download(name, builder)
    examples, files = _read(builder, image_key, label_key)
    if not examples:
        raise UserError(f"tfds:{name} has no labelled split named train, validation or test.")
    names = settings.class_names or tuple(builder.info.features[label_key].names)
    source = source_from_chosen_files(
        name, f"tfds:{name}", examples, files.__getitem__, replace(settings, class_names=names)
    )
    return replace(source, is_published=True, is_photos=source.native_size is None)


def _keep_off_google_cloud() -> None:
    """TFDS may look for a cloud metadata server, its public bucket and a community registry."""
    os.environ["NO_GCE_CHECK"] = "true"
    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])


def _builder(name: str) -> tfds.core.DatasetBuilder:
    try:
        parsed, _ = naming.parse_builder_name_kwargs(name)
        if parsed.namespace:
            raise UserError(f"tfds:{name} is a community data set, and those are not loaded.")
        return tfds.builder(name, try_gcs=False)
    except registered.DatasetNotFoundError as error:
        raise UserError(
            f"TFDS has no data set named {name!r}. Try tfds:fashion_mnist or tfds:cifar10, or see "
            "https://www.tensorflow.org/datasets/catalog/overview."
        ) from error
    except (ValueError, TypeError, AssertionError, ImportError) as error:
        raise UserError(f"Cannot open tfds:{name}: {first_line(error)}") from error


def _keys(name: str, info: tfds.core.DatasetInfo) -> tuple[str, str]:
    """The features that hold the image and its class."""
    features = dict(info.features.items()) if hasattr(info.features, "items") else {}
    images = [key for key in features if isinstance(features[key], tfds.features.Image)]
    labels = [key for key in features if isinstance(features[key], tfds.features.ClassLabel)]
    for keys in (info.supervised_keys, ("image", "label")):
        match keys:
            case [image, label] if image in images and label in labels:
                return image, label
    raise UserError(
        f"tfds:{name} is not an image classification set: it needs one image and one class an "
        f"example, and has {', '.join(features)}."
    )


def _download(name: str, builder: tfds.core.DatasetBuilder) -> None:
    manual = builder.data_dir_root / "downloads" / "manual"
    try:
        download_and_prepare(builder)
    except Exception as error:  # Each data set brings its own code, which can fail in any way.
        if isinstance(error, FetchError):
            lines = [str(error)]
            if filename := getattr((builder.url_infos or {}).get(error.url), "filename", None):
                lines.append(f"Try again, or fetch it yourself and save it as {manual / filename}.")
        else:
            lines = [f"{type(error).__name__}: {str(error).strip()[:_LONGEST_REASON]}"]
        steps = tfds.core.utils.dedent(builder.MANUAL_DOWNLOAD_INSTRUCTIONS or "")
        if steps and steps not in lines[0]:
            lines.append(f"This set needs files in {manual}: {steps}")
        reason = "\n".join([*lines, _ALTERNATIVES])
        raise UserError(f"Cannot download tfds:{name}: {reason}") from error


def _read(
    builder: tfds.core.DatasetBuilder, image_key: str, label_key: str
) -> tuple[list[Example], Spool]:
    """The labelled images, still encoded, so that they pass through the one decoder."""
    examples: list[Example] = []
    files = Spool()
    for word in (word for word in SPLIT_WORDS if word in builder.info.splits):
        total = builder.info.splits[word].num_examples
        stored = builder.as_dataset(
            split=word,
            decoders={image_key: tfds.decode.SkipDecoding()},
            read_config=tfds.ReadConfig(try_autocache=False),
        )
        pairs = stored.map(lambda example: (example[image_key], example[label_key])).enumerate()
        before = len(examples)
        with track(f"Reading {word} images", total) as advance:
            try:
                for numbers, (images, labels) in pairs.batch(64).as_numpy_iterator():
                    known = labels >= 0  # Some sets withhold their test labels.
                    files.extend(images[known].tolist())
                    for number, label in zip(numbers[known], labels[known].tolist(), strict=True):
                        examples.append(Example(f"{word}/{number}", label, SPLIT_WORDS[word]))
                    advance(len(labels))
            except tf.errors.OpError as error:
                raise UserError(
                    f"TFDS's copy in {builder.data_dir} is damaged. Delete that folder to have it "
                    "made again."
                ) from error
        if unlabelled := total - (len(examples) - before):
            _log.info("Passing over %s without labels.", counted(unlabelled, f"{word} image"))
    return examples, files
