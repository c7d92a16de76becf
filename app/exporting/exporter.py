"""From a finished run to a published version."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from app.exporting.comparison import Comparison
from app.exporting.converters import CONVERTERS
from app.exporting.graph import write_saved_model
from app.exporting.versions import check_target, draft, publish, unused_name
from app.exporting.warmup import write_warmup
from app.inference.added_look import with_second_look
from app.layers.backbones.transformer import blocks_of
from app.models import ImageClassifier
from app.models.loading import load_trained
from app.recipes.incremental import Refitting
from app.recipes.networks import Pretrained, trunk_of, with_trunk
from app.runs import ExportSettings, Manifest, Run
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.copies import packed
from scaleproof.inference.exports import (
    CARD_FILE,
    CARD_KEY,
    FORMAT_VERSION,
    LICENSES_FILE,
    LICENSES_KEY,
    LOCAL_DATA,
    QUANTIZATION_KEY,
    RUN_FOLDER,
    RUN_KEY,
    Format,
    ModelCard,
)
from scaleproof.inference.onnx_files import load_onnx
from scaleproof.inference.predictor import Predictor
from scaleproof.wording import first_line

_log = logging.getLogger(__name__)


def export_run(
    run: Run,
    *,
    name: str | None = None,
    export_to: Path = Path("saved_models"),
    format: Format = "saved_model",
    second_look: bool = False,
    allow_changed_classes: bool = False,
    check_int8: Callable[[Classifier, Classifier], None] | None = None,
) -> Path:
    """Publish the run's model as a new version, record that in the run, and return its folder.

    Without `name` the version is the first of a new model, so nothing that is live changes.
    Every version is a SavedModel, and another `format` adds its file to the folder, so a server
    never meets a latest version that it cannot load.

    With `check_int8`, the ONNX file is quantised. That function gets the SavedModel and the file,
    and raises if the file is too much worse.
    """
    manifest, target = run.manifest(), ExportSettings(True, name, export_to, allow_changed_classes)
    check_target(target, manifest.class_names, manifest.input_shape[-1])
    model = with_second_look(run) if second_look else load_trained(run.trained_model_path())
    if converter := CONVERTERS.get(format):
        converter.check(model)
    if check_int8 and not blocks_of(model):
        raise UserError(
            "--quantize int8 needs a transformer as the backbone, such as the default DINOv2, and "
            f"{run.folder} has none. Leave it out."
        )
    card = _card(run, model)
    if second_look or check_int8:  # the run's scores are those of another model
        card = card.model_copy(update={"accuracy_by_scale": {}})
    try:
        with draft(export_to) as folder:
            metadata = _write_extras(folder, run, card)
            write_saved_model(model, folder, card.class_names, card.fit, metadata)
            comparison = Comparison(model, card)
            comparison.check("SavedModel", (saved := Predictor(folder)).forward)
            if converter and check_int8:
                converter.write(model, card, folder, metadata | {QUANTIZATION_KEY: "int8"})
                check_int8(saved, load_onnx(folder / converter.file_name))
            elif converter:
                converted = converter.write(model, card, folder, metadata)
                # Where ONNX does the fitting, it rounds some pixels the other way.
                if not (converter.takes_any_size and card.reads_originals):
                    comparison = Comparison(model, card, any_size=False)
                comparison.check(converter.title, converted)
            # Another exporter may have taken the name while this one waited for its turn.
            check_target(target, card.class_names, card.input_shape[-1])
            version = publish(folder, export_to / (name or unused_name(export_to, run.name)))
    except OSError as error:
        raise UserError(f"Cannot export to {export_to}: {error}.") from error
    except tf.errors.OpError as error:  # which is how TensorFlow's writers report a full disk
        cause = re.sub(r"\{\{.*?\}\} ", "", first_line(error))
        raise UserError(f"Cannot export to {export_to}. Check its free space: {cause}") from error
    try:
        run.record_export(version)
    except OSError as error:  # The version is live by now, so this is no failure to export.
        _log.warning("Cannot note the export in %s: %s.", run.folder, error.strerror)
    return version


def _write_extras(folder: Path, run: Run, card: ModelCard) -> dict[str, str]:
    """Write `assets.extra`, and return the same as metadata for the model files themselves."""
    copy = Run(folder / RUN_FOLDER)
    copy.begin(_without_paths(run.manifest()), run.seen())
    (folder / CARD_FILE).write_text(card.model_dump_json(indent=2), encoding="utf-8")
    write_warmup(folder, card)
    metadata = {CARD_KEY: card.model_dump_json(), RUN_KEY: packed(copy)}
    if notices := run.licenses():
        metadata[LICENSES_KEY] = "\n\n".join(notices) + "\n"
        (folder / LICENSES_FILE).write_text(metadata[LICENSES_KEY], encoding="utf-8")
    return metadata


def _without_paths(manifest: Manifest) -> Manifest:
    """The run's settings, less all that names a folder of the machine that trained it."""
    data, recipe = manifest.data, manifest.recipe
    if data.data is not None and not data.data.startswith("tfds:"):
        data = replace(data, data=LOCAL_DATA, image_root=None)
    trunk = trunk_of(recipe.network)
    if isinstance(trunk, Pretrained) and "://" not in trunk.backbone:
        trunk = replace(trunk, backbone=Path(trunk.backbone).name)
        recipe = replace(recipe, network=with_trunk(recipe.network, trunk))
    if recipe.scan and "://" not in (scanner := recipe.scan.scan_backbone):
        recipe = replace(recipe, scan=replace(recipe.scan, scan_backbone=Path(scanner).name))
    if recipe.start_from and isinstance(recipe.incremental, Refitting):
        named = replace(recipe.incremental, start_from=Path(recipe.start_from).name)
        recipe = replace(recipe, incremental=named)
    if start := manifest.start_from:
        start = replace(start, folder=Path(start.folder).name)
    return replace(manifest, data=data, recipe=recipe, export=ExportSettings(), start_from=start)


def _card(run: Run, model: ImageClassifier) -> ModelCard:
    manifest = run.manifest()
    accuracy: dict[str, dict[str, float]] = {}
    for row in run.scales().itertuples():
        accuracy.setdefault(row.protocol, {})[row.scale] = row.accuracy
    return ModelCard(
        format_version=FORMAT_VERSION if model.detection else 2,
        class_names=manifest.class_names,
        input_shape=manifest.input_shape,
        fit=manifest.data.fit,
        recipe=manifest.recipe.name,
        run_id=manifest.run_id,
        accuracy_by_scale=accuracy,
        reads_originals=model.reads_originals,
        scans=model.scans,
        detection=model.detection,
    )
