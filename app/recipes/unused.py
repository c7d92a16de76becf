"""The settings that a recipe's other settings leave without effect."""

from app.recipes.networks import Pretrained, Robust, Sfcnn, Sicnn, stores_features, trunk_of
from app.recipes.settings import Recipe


def unused_settings(recipe: Recipe, close_ups: bool, has_boxes: bool | None) -> dict[str, str]:
    """Each such setting, and the reason. `has_boxes` is None until the data has been read."""
    network, trunk, moves = recipe.network, trunk_of(recipe.network), recipe.augmentation
    backbone = trunk if isinstance(trunk, Pretrained) else None
    is_frozen = backbone and not backbone.fine_tune
    pools_mean = backbone and backbone.pooling == "mean"
    scout = network.scout if isinstance(network, Robust) else None
    shrinks = moves.zoom[0] < 1
    rules: list[tuple[str, object, str]] = [
        ("backbone_rate", not backbone, "there is no --backbone"),
        ("backbone_rate", is_frozen, "the backbone is frozen unless --fine-tune is above 0"),
        (
            "store_features views linear_readers",
            backbone and not is_frozen,
            "it needs --fine-tune 0",
        ),
        ("store_features views linear_readers", scout == "thumbnail", "this scout needs pixels"),
        ("views linear_readers", not stores_features(network), "it needs --store-features"),
        ("class_map linear_readers", pools_mean, "it needs --pooling attention"),
        ("convolution_rate", is_frozen and pools_mean and not scout, "no convolution trains"),
        ("scout_images", scout == "features", "the scout trains alone only with --backbone none"),
        ("skip_second_look", scout == "thumbnail", "only the windows are read"),
        ("momentum_rise", recipe.schedule.optimizer != "sgd", "it needs --optimizer sgd"),
        ("kernel_size", isinstance(network, Sicnn) and not network.tied, "the columns are untied"),
        (
            "interpolation gradient",
            isinstance(network, Sfcnn) and set(network.factors) == {1},
            "with --factors 1, nothing is upscaled",
        ),
        ("off_centre unzoomed", moves.zoom == (1, 1), "no image is rescaled without --zoom"),
        ("fills", not (shrinks or moves.shift), "it needs --shift, or a --zoom below 1"),
        (
            "fills off_centre",
            has_boxes and shrinks and not close_ups,
            "with boxes, each object is shown in its real surroundings, except with --close-ups",
        ),
        ("linear_readers", has_boxes, "they are for data without boxes"),
        ("close_ups", not shrinks, "without a --zoom below 1, training sees only the crops anyway"),
    ]
    of_the_scan = "scan_reader scan_steps scan_backbone"
    rules += [
        (of_the_scan, recipe.scan and not recipe.scan.scan, "--no-scan turns the scan off"),
        (
            "scan_steps",
            recipe.scan and recipe.scan.scan_reader == "backbone",
            "--scan-reader backbone trains no network from scratch",
        ),
        (f"scan {of_the_scan}", close_ups, "--close-ups leaves out the whole photos"),
        (
            "scan_reader",
            has_boxes and recipe.scan and recipe.scan.scan_reader == "backbone",
            "with boxes, the backbone reads the whole photo where objects are large",
        ),
    ]
    needs_scenes = "scene_zoom scout_widths" if scout == "features" else "scene_zoom"
    rules += [
        (needs_scenes, not shrinks, "it needs boxes and a --zoom below 1"),
        (needs_scenes, close_ups, "--close-ups leaves out the objects' surroundings"),
        (needs_scenes, has_boxes is False, "the data has no boxes"),
    ]
    # In reverse, so that a setting's first reason wins.
    return {name: why for names, holds, why in reversed(rules) if holds for name in names.split()}
