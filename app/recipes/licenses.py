"""The licence notices that go wherever a backbone's weights go."""

import logging
from contextlib import suppress
from pathlib import Path

import yaml

from app.recipes import hub
from app.recipes.presets import DEFAULT_BACKBONE
from app.recipes.scan import SMALL_BACKBONE

_TEXTS = Path(__file__).with_name("license_texts")
"""Standard texts, named as model cards name them. Most repositories hold no copy."""
_WITHOUT_CARD = {DEFAULT_BACKBONE: "apache-2.0", SMALL_BACKBONE: "apache-2.0"}
"""What these models' cards state, for a machine that has only their weights."""

_log = logging.getLogger(__name__)


def notices(backbone: str, commit: str = "") -> list[str]:
    """Where the weights come from and under which licence, followed by that licence's texts."""
    known = _WITHOUT_CARD.get(backbone.partition("@")[0])
    folders = dict.fromkeys(map(hub.folder_of, (hub.at_commit(backbone, commit), backbone)))
    folder = next((each for each in folders if each.is_dir()), hub.folder_of(backbone))
    if hub.is_on_hugging_face(backbone) and not (known or (folder / hub.CARD).is_file()):
        hub.fetch_optional(hub.at_commit(backbone, commit), [hub.CARD, *hub.LICENSES], folder)
    card = _front_matter(folder / hub.CARD)
    name = card.get("license_name") or card.get("license") or known
    names = [str(each) for each in (name if isinstance(name, list) else [name]) if each]
    own = [_text(folder / file) for file in hub.LICENSES if (folder / file).is_file()]
    standard = [_text(file) for file in _TEXTS.iterdir() if file.stem in map(str.lower, names)]

    origin = backbone if backbone.startswith(("hf://", "kaggle://")) else Path(backbone).name
    lines = [f"This model contains weights from {origin}, which training may have changed."]
    if hub.is_on_hugging_face(backbone):
        repository, revision = hub.parse(hub.at_commit(backbone, commit))
        lines.append(f"Source: https://huggingface.co/{repository}/tree/{revision or 'main'}")
    lines.append(f"Licence: {', '.join(names) or ('see below' if own else 'not stated')}")
    if link := card.get("license_link"):
        lines.append(f"Terms: {link}")
    if not (own or standard or backbone.endswith(".keras")):
        _log.warning("Found no licence text for %s. Check its terms before you share it.", origin)
    return ["\n".join(lines), *own, *standard]


def _front_matter(card: Path) -> dict[str, object]:
    before, _, rest = _text(card).partition("---\n") if card.is_file() else ("", "", "")
    with suppress(yaml.YAMLError):
        if not before and isinstance(stated := yaml.safe_load(rest.partition("\n---")[0]), dict):
            return stated
    return {}


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace").strip("\n")
