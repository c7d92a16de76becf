"""Bringing the settings that an earlier release stored up to today's format.

A stored file spells out every setting, so no default decides how it is read. When a setting is
added, raise the version and give earlier files the value that they ran with.
"""

from typing import Any

Stored = dict[str, Any]


def _from_1(stored: Stored) -> None:
    """Releases 0.1 to 0.4 added settings under one version, and a search nested its plan."""
    if "plan" in stored:
        stored |= stored.pop("plan") | {"search": stored.pop("settings")}
    _fill(stored, by=[], typed=["seed", "split_seed"])  # see `_from_3`
    data = stored["data"]
    _fill(data, path_column=None, label_column=None, group_column=None, image_root=None)
    _fill(data, classes=None, close_ups=False)
    _fill(data, group_pattern=None, label_case="keep", near_duplicates=False, verbatim=True)
    recipe = stored["recipe"]
    network = recipe["network"]
    _fill(recipe, incremental=None)
    _fill(recipe["schedule"], linear_decay=None, momentum_rise=None, convolution_rate=1.0)
    _fill(recipe["augmentation"], off_centre=0.0, unzoomed=0.0, check_mirror=False)
    _fill(recipe["augmentation"], scene_zoom=0.25)
    _fill(recipe["hints"], smallest_batch=1)
    match network["architecture"]:
        case "lenet5":
            _fill(network, pytorch_defaults=False)
        case "sfcnn":
            _fill(network, pytorch_defaults=False, relu=False)
        case "sicnn":
            _fill(network, tied=True, raw_pixels=False)
        case "robust":
            _fill(network, scout_images=None)


def _from_2(stored: Stored) -> None:
    _fill(stored, start_from=None)
    recipe = stored["recipe"]
    network = recipe["network"]
    _fill(recipe["schedule"], backbone_rate=1.0)
    if network["architecture"] == "robust":
        _fill(network, scout="thumbnail")
        network = network["trunk"]
    if network["architecture"] == "pretrained":
        _fill(network, pooling="mean", dropout=0.0, store_features=False, views=None)


def _from_3(stored: Stored) -> None:
    # Which flags were typed is unknown. Those whose defaults have changed since count as untyped.
    _fill(stored, typed=["seed", *stored["data"]])
    network = stored["recipe"]["network"]
    if (trunk := network.get("trunk", network))["architecture"] == "pretrained":
        _fill(trunk, class_map=False)


def _from_4(stored: Stored) -> None:
    _fill(stored, typed=None)
    _fill(stored["export"], allow_changed_classes=False)
    _fill(stored["start_from"] or {}, keeps_head=False)
    _fill(stored["recipe"], scan=None, known_rate=1.0)
    data = stored["data"]
    if (network := stored["recipe"]["network"])["architecture"] == "robust":
        trunk = network["trunk"]
        is_fine_tuned = "fine_tune" in trunk and (trunk["fine_tune"] or not trunk["store_features"])
        _fill(network, train_on_second_looks=not is_fine_tuned, skip_second_look=False)
    data["reading_version"] = 1 if data.pop("verbatim") else 4
    _fill(data, split_column=None, test_fold=None, validation_fold=None, multi_label_check=True)
    _fill(data, undrawn=[])
    _fill(stored, border_finding=None, scan_finding=None)
    if "search" in stored:
        pooled = ("try_octaves", "try_columns_per_octave", "try_read_columns")
        _fill(stored["search"]["narrowing"], **{name: [] for name in pooled})
    if "class_names" in stored:  # a run, not a search
        _fill(stored, class_without_object=None, pretrained_parts=["backbone"], seen_before=[])
        # Only data with boxes has scenes, and it has them by default.
        _fill(stored, has_boxes=any(name.startswith("scenes") for name in stored["protocols"]))
    if (trunk := network.get("trunk", network))["architecture"] == "pretrained":
        _fill(trunk, weights_sha256="", commit="", linear_readers=False)
        if trunk["backbone"].endswith(".keras") and not trunk.get("pixel_range"):
            trunk["pixel_range"] = [0, 255]


_STEPS = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4}
FORMAT_VERSION = len(_STEPS) + 1
EARLIER_READINGS = (4, 1)
"""Each `reading_version` that a run of an earlier format can have."""


def migrate(stored: Stored) -> None:
    for version in range(stored["format_version"], FORMAT_VERSION):
        _STEPS[version](stored)
    stored["format_version"] = FORMAT_VERSION


def _fill(settings: Stored, **values: object) -> None:
    settings.update(values | settings)
