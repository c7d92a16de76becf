"""Fetching a backbone's files from Hugging Face, once. It needs neither TensorFlow nor Keras."""

import json
import logging
import shutil
import threading
from concurrent.futures import Future
from pathlib import Path

from pipelines.atomic import atomic_file
from pipelines.errors import UserError
from pipelines.records.cache import cache_key, cache_root, locked
from pipelines.wording import first_line

CONFIG, WEIGHTS = "config.json", "model.safetensors"
CONVERTED, SCALING = "backbone.keras", "scaling.json"
"""A preset as KerasHub built it, and its pixels' scale and offset."""

_SCHEME = "hf://"
_SECONDS_TO_ANSWER = 8

_log = logging.getLogger(__name__)


def pinned_folder(backbone: str) -> Path:
    """A backbone's place in the cache.

    It is kept there so that a resumed run needs no network, and gets the same weights even if the
    publisher has changed them.
    """
    return cache_root() / "backbones" / cache_key(backbone)


def is_on_hugging_face(backbone: str) -> bool:
    return backbone.startswith(_SCHEME)


def fetch(backbone: str) -> None:
    """Download an `hf://` backbone unless it is pinned already. Others are left alone."""
    if not is_on_hugging_face(backbone):
        return
    folder = pinned_folder(backbone)
    with locked(folder):
        # Up to release 0.5, only conversions were kept. Of those, the ResNets are built so still.
        is_old_resnet = backbone.startswith(f"{_SCHEME}timm/resnet") and is_converted(folder)
        if (folder / CONFIG).is_file() or is_old_resnet:
            return
        _log.info("Fetching the backbone %s", backbone)
        # The configuration comes last, so that it marks a whole set of files.
        for source in reversed(_downloaded(backbone)):
            with atomic_file(folder / source.name) as scratch:
                shutil.copyfile(source, scratch)


def is_converted(folder: Path) -> bool:
    """Up to release 0.5, a scaling of `null` was stored even where the publisher gives one."""
    is_whole = all((folder / name).is_file() for name in (CONVERTED, SCALING))
    return is_whole and (folder / SCALING).read_bytes() != b"null"


def _downloaded(backbone: str) -> list[Path]:
    """The preset's files in Hugging Face's own cache, its configuration first."""
    config = _required(backbone, CONFIG)
    try:
        settings = json.loads(config.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"The {CONFIG} of {backbone} is not JSON. Use another backbone.") from error
    weights, optional = WEIGHTS, ["preprocessor_config.json"]
    if "registered_name" in settings:  # KerasHub's own format
        weights, optional = "model.weights.h5", ["image_converter.json"]
    elif "model_type" not in settings:  # timm's, whose configuration holds the scaling
        optional = []
    found = [_file(backbone, name) for name in optional]
    return [config, _required(backbone, weights), *filter(None, found)]


def _required(backbone: str, name: str) -> Path:
    if path := _file(backbone, name):
        return path
    raise UserError(f"The backbone {backbone} has no {name}. Use a repository that has one.")


def _file(backbone: str, name: str) -> Path | None:
    """None if the repository has no such file."""
    import huggingface_hub as client
    from huggingface_hub import errors

    repository = backbone.removeprefix(_SCHEME)
    try:
        if cached := client.try_to_load_from_cache(repository, name):
            return Path(cached) if isinstance(cached, str) else None
        _check_answers(client.hf_hub_url(repository, CONFIG))
        return Path(client.hf_hub_download(repository, name))
    except errors.RemoteEntryNotFoundError:
        return None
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
    except Exception as error:  # the client's transports have exception types of their own
        raise UserError(
            f"Cannot fetch the backbone {backbone} from {client.constants.ENDPOINT}: "
            f"{first_line(error)} It needs the network once. Connect and try again, or train "
            "from scratch with --backbone none."
        ) from error


def _check_answers(url: str) -> None:
    """Ask once, with a deadline. A download retries for minutes, and must be free to take them.

    The client's own timeout covers neither the name's lookup nor the sum over a host's addresses.
    """
    from huggingface_hub import get_hf_file_metadata

    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(get_hf_file_metadata(url, timeout=2 * _SECONDS_TO_ANSWER))
        except Exception as error:
            answer.set_exception(error)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_SECONDS_TO_ANSWER)
    if not answer.done():
        raise TimeoutError(f"No answer in {_SECONDS_TO_ANSWER} seconds")
    answer.result()
