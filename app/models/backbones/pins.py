"""Tying a run to the backbone weights that it began with."""

import hashlib
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from app.recipes import hub
from app.recipes.networks import Pretrained
from scaleproof.errors import UserError


def pinned(network: Pretrained) -> Pretrained:
    """With the hash and the commit of the weights that its name stands for now."""
    hub.fetch(name := network.backbone)
    return replace(network, weights_sha256=_sha256(name), commit=hub.commit_of(name))


def source_of(network: Pretrained) -> str:
    """The name to load. It has the stored commit if the cache no longer holds those weights."""
    if network.commit and _sha256(network.backbone) != network.weights_sha256:
        return hub.at_commit(network.backbone, network.commit)
    return network.backbone


def check_unchanged(network: Pretrained, source: str) -> None:
    if not network.weights_sha256 or (now := _sha256(source)) in ("", network.weights_sha256):
        return
    advice = "Put the earlier weights back"
    if network.commit:
        advice = f"Delete {hub.folder_of(source)} and Hugging Face's cached copy to fetch them anew"
    raise UserError(
        f"The weights of the backbone {network.backbone} have changed since the run began: their "
        f"SHA-256 starts with {now[:12]}, not {network.weights_sha256[:12]}. {advice}, or start "
        "a new run without --resume or --start-from."
    )


def _sha256(backbone: str) -> str:
    """Empty if the cache lacks a download, or has only release 0.5's conversion of it."""
    folder = hub.folder_of(backbone)
    if files := sorted([*folder.glob("*.safetensors"), *folder.glob("*.weights.h5")]):
        digest = hashlib.sha256()
        for file in files:
            with file.open("rb") as opened:
                hashlib.file_digest(opened, lambda: digest)
        return digest.hexdigest()
    if hub.is_on_hugging_face(backbone) or Path(backbone).is_dir():
        return ""
    return _arrays_sha256(Path(backbone) if Path(backbone).is_file() else folder / hub.CONVERTED)


def _arrays_sha256(model_file: Path) -> str:
    """Of the weights alone, since a `.keras` file's bytes change whenever it is saved."""
    digest = hashlib.sha256()

    def add(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith(("optimizer", "metrics")):
            digest.update(np.asarray(item).tobytes())

    with zipfile.ZipFile(model_file) as archive, h5py.File(archive.open("model.weights.h5")) as h5:
        h5.visititems(add)
    return digest.hexdigest()
