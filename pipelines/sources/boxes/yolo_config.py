"""What describes a YOLO data set: Ultralytics' `data.yaml`, Darknet's `obj.data`, class lists."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import msgspec
import yaml

from pipelines.rules import Rules
from pipelines.sources.boxes.splits import by_photo, split_of
from pipelines.sources.boxes.yolo_rows import Names
from pipelines.sources.locating import split_named_in
from pipelines.sources.source import SPLIT_WORDS
from pipelines.sources.tables.rows import read_text
from scaleproof.errors import UserError
from scaleproof.listing import files_below, is_image
from scaleproof.wording import some

SUFFIXES = (".yaml", ".yml", ".data")
NAME_LISTS = re.compile(r"classes\.txt|obj\.names|classes\.names|_darknet\.labels")
_OTHER_NAME_LISTS = re.compile(
    r".*\.(names|labels)|_?(\w*classes|class_?(names|list)|labels?(_?(map|list))?|names)\.txt",
    re.IGNORECASE,
)
_HAS_SPLITS = re.compile(r"""(?m)^[\s{"']*(train|val|test)["' ]*:""")
_HAS_CLASSES = re.compile(r"""(?m)(^|[{,])[\s{"']*(names|kpt_shape)["' ]*[:=]""")
_log = logging.getLogger(__name__)


class Config:
    def __init__(self, file: Path, rules: Rules) -> None:
        self.file, self._rules = file, rules
        self.values = _values(file)
        here, given = file.parent, str(self.values.get("path", "")).replace("\\", "/")
        self._bases = [here / given, here, here / Path(given).name]
        if rules.box_exports:
            # Ultralytics looks in `datasets`, in or beside the project. Darknet starts from there.
            if Path(given).name:
                self._bases.insert(1, here / "datasets" / given)
                self._bases += [above / "datasets" / given for above in here.parents[:3]]
            self._bases.append(here.parent / given)

    def names(self) -> Names:
        match self.values.get("names"), str(self.values.get("nc", "")):
            case list(names), _:
                return dict(enumerate(map(str, names)))
            case dict(names), _ if all(key.isdecimal() for key in names):
                return {int(key): str(name) for key, name in names.items()}
            case str(name), _ if name and (file := _resolve(name, self._bases)) and file.is_file():
                return _names_in(file)
            case None, count:
                beside = [file for file in sorted(self.file.parent.iterdir()) if file.is_file()]
                if self._rules.box_exports and (listed := listed_names(beside, self._rules)):
                    return listed
                if count.isdecimal():
                    return {number: str(number) for number in range(int(count))}
                if not self.entries():
                    return None
        raise UserError(
            f"{self.file} has no list of class names. Add one, as in names: [cat, dog]."
        )

    def entries(self) -> dict[str, list[str]]:
        """Each split's folders or lists of photos. CVAT writes its subsets' names as the keys."""
        entries: dict[str, list[str]] = defaultdict(list)
        for key in self.values if self._rules.box_exports else SPLIT_WORDS:
            value = self.values.get(key) or "null"
            is_split = (key.isalpha() and split_of(key)) or f"/{value}".endswith(f"/{key}.txt")
            is_read = self._rules.box_exports or split_of(key) not in entries
            if is_split and is_read and value not in ("null", "~"):
                entries[split_of(key)] += map(str, value if isinstance(value, list) else [value])
        return entries

    def photos(self) -> dict[Path, str]:
        lists = [(split, self._photos_at(place)) for split, place in self._places()]
        if photos := by_photo(lists, nested=self._rules.box_exports):
            return photos
        raise UserError(f"{self.file} leads to no photos. Set its train: to their folder.")

    def _places(self) -> Iterator[tuple[str, Path]]:
        entries, home = self.entries(), next(filter(Path.is_dir, self._bases))
        for split, listed in entries.items():
            for entry in listed:
                if place := _resolve(entry, self._bases):
                    home = place.parent if place.is_file() else home
                    yield split, place
                else:
                    message = "%s gives %s for its %s split, which does not exist."
                    _log.warning(message, self.file, entry, split or "unnamed")
        # Some of Roboflow's exports leave their test folder out, and so do many users.
        home = home if self._rules.box_exports else self.file.parent
        for word, split in SPLIT_WORDS.items():
            usual = [[f"{word}/images", f"{word}/labels"]]
            if self._rules.box_exports:
                usual += [[f"images/{word}", f"labels/{word}"], [f"{word}.txt"]]
            for paths in ([home / name for name in names] for names in usual):
                if split not in entries and all(path.exists() for path in paths):
                    yield split, paths[0]

    def _photos_at(self, place: Path) -> list[Path]:
        if place.is_dir():
            return [place / file for file in files_below(place) if is_image(file)]
        lines = filter(None, map(str.strip, read_text(place).splitlines()))
        return [
            _resolve(line, [place.parent, *self._bases]) or place.parent / line for line in lines
        ]


def find(folder: Path, files: list[str], rules: Rules) -> list[Path]:
    """The outermost configurations, one to a folder: several are exports that lie side by side."""
    paths = [folder / file for file in files if file.lower().endswith(SUFFIXES)]
    top = [path for path in paths if path.parent == folder and path.suffix.lower() != ".data"]
    found = [path for path in top if _HAS_SPLITS.search(read_text(path))]
    if rules.box_exports and not found:
        lists = [file.count("/") for file in files if NAME_LISTS.fullmatch(Path(file).name)]
        depth = len(folder.parts) + min(lists, default=99) + 1
        found = [
            path
            for path in paths
            if (len(path.parts) <= depth or path.suffix == ".data")
            and (
                path.name == "data.yaml"
                or _HAS_CLASSES.search(path.read_text("utf-8-sig", "replace"))
            )
        ]
    by_folder = defaultdict(list)
    for path in found:
        if len(path.parts) == min(len(other.parts) for other in found):
            by_folder[path.parent].append(path)
    for home, rivals in by_folder.items():
        if len(rivals) > 1 and home / "data.yaml" not in rivals:
            raise UserError(f"{home} has {some(f.name for f in rivals)}. Give --data one of them.")
    return [home / "data.yaml" if rivals[1:] else rivals[0] for home, rivals in by_folder.items()]


def listed_names(files: list[Path], rules: Rules) -> Names:
    """The classes of the lists among these files, which must agree."""
    lists = [file for file in files if NAME_LISTS.fullmatch(file.name)]
    if rules.box_exports:
        lists = lists or [file for file in files if _OTHER_NAME_LISTS.fullmatch(file.name)]
        for file in files:
            # Label Studio's classes.txt loses the ids that a project has set itself.
            noted = _noted_names(file) if file.name == "notes.json" else {}
            if noted and (not lists or [*noted] != [*range(len(noted))]):
                return noted
    names = [_names_in(file) for file in lists]
    if any(other != names[0] for other in names):
        raise UserError(f"The class lists {some(lists)} differ. Keep the right one.")
    return names[0] if names else None


def _values(file: Path) -> dict:
    if file.suffix.lower() == ".data":
        pairs = re.findall(r"(?m)^[ \t]*([^#;=\s][^=\n]*)=(.*)", read_text(file))
        # Darknet's `eval` names a metric, and not a split.
        return {key.strip(): value.strip() for key, value in pairs if key.strip() != "eval"}
    try:
        # This loader keeps every value as text, so that `no` and `007` stay class names.
        values = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"Cannot read {file}: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise UserError(f"{file} is not a YOLO data.yaml. It needs train: and names:.")
    return values


def _names_in(file: Path) -> dict[int, str]:
    return dict(enumerate(read_text(file).strip().splitlines()))


def _noted_names(file: Path) -> dict[int, str]:
    try:
        return {
            int(c["id"]): str(c["name"]) for c in msgspec.json.decode(read_text(file))["categories"]
        }
    except (ValueError, LookupError, TypeError):
        return {}  # Notes of another kind.


def _resolve(entry: str, bases: list[Path]) -> Path | None:
    """Paths often start from another machine's folders, and Roboflow's with a `../` too many."""
    path = PurePosixPath(entry.replace("\\", "/"))
    ends = ["/".join(path.parts[start:]) for start in range(1, len(path.parts))]
    ends = [
        end
        for end in ends
        if split_named_in(end) == split_named_in(str(path)) or split_named_in(end)
    ]
    order = [*ends[:1], str(path), *ends] if path.parts[:1] == ("..",) else [str(path), *ends]
    places = (Path(os.path.normpath(base / end)) for end in order for base in bases)
    return next(filter(os.path.exists, places), None)
