"""Fetching a backbone's files from Hugging Face, once. It needs neither TensorFlow nor Keras."""

import json
import logging
import shutil
from collections.abc import Iterable
from multiprocessing.pool import ThreadPool
from pathlib import Path

from pipelines.atomic import atomic_file, write_text
from pipelines.records.cache import cache_key, cache_root, locked
from scaleproof.errors import UserError
from scaleproof.wording import first_line

CONFIG, WEIGHTS = "config.json", "model.safetensors"
CONVERTED, SCALING = "backbone.keras", "scaling.json"
"""A preset as KerasHub built it, and its pixels' scale and offset."""
CARD, LICENSES = "README.md", ("LICENSE", "LICENSE.md", "LICENSE.txt", "NOTICE")

WITHOUT_BACKBONE = "train from scratch with --backbone none"
_COMMIT = "commit.txt"
_SCHEME = "hf://"
_SECONDS_TO_ANSWER = 8

_log = logging.getLogger(__name__)


def pinned_folder(backbone: str) -> Path:
    """A backbone's place in the cache.

    It is kept there so that a resumed run needs no network, and gets the same weights even if the
    publisher has changed them.
    """
    return cache_root() / "backbones" / cache_key(backbone)


def folder_of(backbone: str) -> Path:
    """Where a preset's files are: in the user's own folder, or in the cache."""
    return Path(backbone) if Path(backbone).is_dir() else pinned_folder(backbone)


def is_on_hugging_face(backbone: str) -> bool:
    return backbone.startswith(_SCHEME)


def parse(backbone: str) -> tuple[str, str | None]:
    """The repository of `hf://owner/name@revision`, and the commit, tag or branch if it has one."""
    repository, _, revision = backbone.removeprefix(_SCHEME).partition("@")
    return repository, revision or None


def at_commit(backbone: str, commit: str) -> str:
    return f"{_SCHEME}{parse(backbone)[0]}@{commit}" if commit else backbone


def commit_of(backbone: str) -> str:
    """Of the cached download. Empty for other backbones, and for downloads before release 0.8."""
    path = pinned_folder(backbone) / _COMMIT
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def fetch(backbone: str) -> None:
    """Download an `hf://` backbone unless it is pinned already. Others are left alone."""
    if not is_on_hugging_face(backbone):
        return
    folder = pinned_folder(backbone)
    with locked(folder):
        # Releases up to 0.5 kept only KerasHub's conversion, which ResNets still use.
        is_old_resnet = backbone.startswith(f"{_SCHEME}timm/resnet") and is_converted(folder)
        if (folder / CONFIG).is_file() or is_old_resnet:
            return
        _log.info("Fetching the backbone %s", backbone)
        config = _required(backbone, CONFIG)
        # Hugging Face's cache has a folder for each commit. All files come from the same one.
        exact = at_commit(backbone, commit := config.parent.name)
        weights, scaling = _file_names(config, backbone)
        _copy(_required(exact, weights), folder)
        fetch_optional(exact, [*scaling, CARD, *LICENSES], folder)
        write_text(folder / _COMMIT, commit)
        _copy(config, folder)  # last, so that it marks a whole download


def fetch_optional(backbone: str, names: Iterable[str], folder: Path) -> bool:
    """Copy those of the files that exist or are cached. Returns whether the hub answered."""
    is_online = True
    for name in names:
        try:
            if path := _file(backbone, name, download=is_online):
                _copy(path, folder)
        except UserError:
            is_online = False
        except OSError:  # a read-only cache
            return False
    return is_online


def fetch_scaling(backbone: str) -> bool:
    """Get the file that states the pixels' scaling, if an offline `fetch` had to go without it."""
    folder = pinned_folder(backbone)
    if not (is_on_hugging_face(backbone) and (folder / CONFIG).is_file()):
        return False
    names = _file_names(folder / CONFIG, backbone)[1]
    missing = [name for name in names if not (folder / name).is_file()]
    if not fetch_optional(at_commit(backbone, commit_of(backbone)), missing, folder):
        raise UserError(
            f"The backbone {backbone} is cached without its {missing[0]}, which says how its "
            "pixels are scaled, and that cannot be fetched now. Connect and try again, or give "
            "--pixel-range, --pixel-mean and --pixel-std."
        )
    return any((folder / name).is_file() for name in names)


def is_converted(folder: Path) -> bool:
    """Up to release 0.5, a scaling of `null` was stored even where the publisher gives one."""
    is_whole = all((folder / name).is_file() for name in (CONVERTED, SCALING))
    return is_whole and (folder / SCALING).read_bytes() != b"null"


def _file_names(config: Path, backbone: str) -> tuple[str, list[str]]:
    """The file with the weights, and any with the pixels' scaling."""
    try:
        settings = json.loads(config.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"The {CONFIG} of {backbone} is not JSON. Use another backbone.") from error
    if "registered_name" in settings:  # KerasHub's own format
        return "model.weights.h5", ["image_converter.json"]
    # timm's configuration has no model type, and holds the scaling itself.
    return WEIGHTS, ["preprocessor_config.json"] * ("model_type" in settings)


def _copy(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_file(folder / source.name) as scratch:
        shutil.copyfile(source, scratch)


def _required(backbone: str, name: str) -> Path:
    if path := _file(backbone, name):
        return path
    raise UserError(f"The backbone {backbone} has no {name}. Use a repository or commit with one.")


def _file(backbone: str, name: str, *, download: bool = True) -> Path | None:
    """The file in Hugging Face's own cache. None if the repository has no such file."""
    import huggingface_hub as client
    from huggingface_hub import errors

    repository, revision = parse(backbone)
    try:
        cached = client.try_to_load_from_cache(repository, name, revision=revision)
        if cached or not download:
            return Path(cached) if isinstance(cached, str) else None
        _check_answers(client.hf_hub_url(repository, name, revision=revision))
        return Path(client.hf_hub_download(repository, name, revision=revision))
    except errors.GatedRepoError as error:
        raise UserError(
            f"The backbone {backbone} is gated. Accept its terms on Hugging Face, then log in "
            "with `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"Hugging Face has no model {repository!r}. Check the name, as in "
            "hf://facebook/dinov2-small. For a private model, log in with `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(
            f"The model {repository!r} has no commit, tag or branch {revision!r}. Give one from "
            "its history after the @."
        ) from error
    except Exception as error:  # the client's transports have exception types of their own
        # By the status, since mirrors leave out the header that names the kind of error.
        if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 404:
            return None
        raise UserError(
            f"Cannot fetch the {name} of the backbone {backbone} from {client.constants.ENDPOINT}: "
            f"{first_line(error)} It needs the network once. Connect and try again, or "
            f"{WITHOUT_BACKBONE}."
        ) from error


def _check_answers(url: str) -> None:
    """Fail quickly if the hub does not answer. The download itself may retry for minutes.

    The client's own timeout covers neither the name's lookup nor the sum over a host's addresses.
    """
    from huggingface_hub import get_hf_file_metadata

    # Unlike an executor's, this pool's thread does not keep the process from exiting.
    with ThreadPool(1) as pool:
        answer = pool.apply_async(get_hf_file_metadata, [url], {"timeout": 2 * _SECONDS_TO_ANSWER})
        answer.wait(_SECONDS_TO_ANSWER)
    if not answer.ready():
        raise TimeoutError(f"No answer in {_SECONDS_TO_ANSWER} seconds")
    answer.get()
