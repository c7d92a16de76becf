"""Reading the body of a `:predict` request: TensorFlow Serving's JSON, or uploaded files.

Pixels never become Python lists: msgspec and `np.array` take two to three times the CPU time, and
twice the memory.
"""

import base64
import itertools
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Raw
from python_multipart import FormParser
from python_multipart.multipart import Field, File, parse_options_header

from app.serving.limits import (
    BODY_BYTES,
    BOXES_PER_REQUEST,
    IMAGES_PER_REQUEST,
    RequestError,
    check_image_count,
)
from scaleproof.boxes import Corners

Instance = np.ndarray | bytes
"""uint8 pixels (height, width, channels), or an image file."""

_UPLOAD_ADVICE = "With curl, write -F image=@photo.jpg."
_FIELDS = (b"signature_name", b"min_probability", b"boxes", b"embedding")
"""What an upload may hold beside its files."""
_Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


@dataclass(frozen=True)
class Payload:
    instances: list[Instance]
    columnar: bool = False
    """The request said `inputs`, so the answer says `outputs`."""
    signature_name: str = ""
    min_probability: float | None = None
    boxes: list[list[Corners]] | None = None
    """For each image, the boxes to classify in place of the whole image."""
    embedding: bool = False
    """The answer is to have that output, which is many times larger than the others."""


class _Body(msgspec.Struct):
    signature_name: str = ""
    min_probability: Raw = Raw()
    boxes: Raw = Raw()
    embedding: Raw = Raw()
    instances: Raw = Raw()
    inputs: Raw = Raw()


class _Object(msgspec.Struct, forbid_unknown_fields=True):
    images: Raw = Raw()
    b64: str | None = None


# Read as a struct, a list's items past the limit are skipped rather than built.
_ListStart = msgspec.defstruct(
    "_ListStart",
    [(f"item{index}", Raw, Raw()) for index in range(IMAGES_PER_REQUEST + 1)],
    array_like=True,
    gc=False,
)


def parse(body: bytes, content_type: str) -> Payload:
    """Anything but an upload is read as JSON, because `curl -d` calls JSON a form."""
    if content_type.lower().startswith("multipart/form-data"):
        return _parse_upload(body, content_type)
    try:
        return _parse_json(body.removeprefix(b"\xef\xbb\xbf"))
    except msgspec.ValidationError as error:
        raise RequestError(
            f"{str(error)[:200]}. Send an object with 'instances' or 'inputs'; the model's "
            "one input is named 'images', and any 'boxes' go beside 'instances'."
        ) from None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise RequestError(
            f"JSON Parse error: {error}. Send UTF-8 JSON, or a file as curl -F image=@photo.jpg."
        ) from None


def _parse_json(text: bytes) -> Payload:
    body = msgspec.json.decode(text, type=_Body)
    if body.instances and body.inputs:
        raise RequestError("Give only one of 'inputs' and 'instances'.")
    if body.instances:
        items = [_unnamed(item) for item in _items(body.instances, "instances")]
    elif body.inputs:
        column = _unnamed(body.inputs)
        items = [column] if _is_object(column) else _items(column, "inputs")
    else:
        raise RequestError("Missing 'inputs' or 'instances' key")
    instances = []
    for index, item in enumerate(items):
        try:
            instances.append(_file(item) if _is_object(item) else _pixels(bytes(item)))
        except ValueError as error:
            raise RequestError(f"Image {index}: {str(error)[:300]}") from None
    options = _object_options(bytes(body.min_probability), bytes(body.boxes), len(instances))
    embedding = _wants_embedding(bytes(body.embedding))
    return Payload(instances, bool(body.inputs), body.signature_name, *options, embedding)


def _wants_embedding(text: bytes) -> bool:
    if text.lower() not in (b"true", b"false", b"null", b""):
        raise RequestError("'embedding' must be true or false.")
    return text.lower() == b"true"


def _object_options(
    min_probability: bytes, boxes: bytes, images: int
) -> tuple[float | None, list[list[Corners]] | None]:
    """From the two fields' JSON, which is empty if a field is absent."""
    try:
        least = msgspec.json.decode(min_probability or b"null", type=_Probability | None)
    except msgspec.DecodeError:
        raise RequestError("'min_probability' must be a number from 0 to 1, as in 0.25.") from None
    given = _boxes(boxes, images) if boxes not in (b"", b"null") else None
    if given is not None and least is not None:
        raise RequestError("Every given box is classified, so leave out 'min_probability'.")
    return least, given


def _boxes(text: bytes, images: int) -> list[list[Corners]]:
    # Counted before they are parsed: a bracket opens the whole, an image's list, or a box.
    if text.count(b"[") > 1 + images + BOXES_PER_REQUEST:
        raise RequestError(
            f"A request may hold {BOXES_PER_REQUEST:,} boxes. Send these in several.", 413
        )
    with suppress(msgspec.DecodeError):
        if len(by_image := msgspec.json.decode(text, type=list[list[Corners]])) == images:
            return by_image
    with suppress(msgspec.DecodeError):
        if images == 1:
            return [msgspec.json.decode(text, type=list[Corners])]
    raise RequestError(
        f"'boxes' must hold a list of [xmin, ymin, xmax, ymax] for each of the {images:,} images, "
        "as in [[[10, 20, 50, 60]], []] for two."
    )


def _is_object(value: Raw) -> bool:
    return memoryview(value)[:1] == b"{"


def _unnamed(value: Raw) -> Raw:
    """`{"images": x}` and `x` mean the same."""
    return (_is_object(value) and msgspec.json.decode(value, type=_Object).images) or value


def _items(value: Raw, key: str) -> list[Raw]:
    slots = msgspec.structs.astuple(msgspec.json.decode(value, type=_ListStart))
    items = list(itertools.takewhile(len, slots))
    if not items:
        raise RequestError(f"No values in '{key}' array")
    check_image_count(len(items))
    return items


def _file(value: Raw) -> bytes:
    encoded = msgspec.json.decode(value, type=_Object).b64
    if encoded is None:
        raise ValueError('expected pixels or {"b64": ...}.')
    try:
        # The `base64` command wraps its lines, and some clients use the URL-safe alphabet.
        unbroken = encoded.encode().translate(None, b" \r\n")
        return base64.b64decode(unbroken + b"=" * (-len(unbroken) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError("'b64' is not valid base64.") from None


def _pixels(text: bytes) -> np.ndarray:
    """Valid JSON is an image if, without its digits, it has the brackets and commas of one."""
    if text.startswith(b'"'):
        raise ValueError('expected pixels, or a file\'s base64 inside {"b64": ...}.')
    outline = text.translate(None, b"0123456789 \t\r\n")
    if outline.translate(None, b"[],"):
        raise ValueError("pixels are whole numbers from 0 to 255, written with no decimal point.")
    channels = max(outline.find(b"]") - 2, 1)
    width = max(outline.find(b"]]") // (channels + 2), 1)
    row = _list_of(_list_of(b"", channels), width)
    height = max(len(outline) // (len(row) + 1), 1)
    numbers = text.translate(None, b"[] \t\r\n")
    if outline != _list_of(row, height) or b",," in b",%b," % numbers:
        raise ValueError("expected lists of even lengths, nested as [height][width][channels].")
    values = np.fromstring(numbers, dtype=np.int64, sep=",")
    if values.max() > 255:
        raise ValueError("pixels are whole numbers from 0 to 255.")
    return values.astype(np.uint8).reshape(height, width, channels)


def _list_of(item: bytes, count: int) -> bytes:
    return b"[" + (item + b",") * (count - 1) + item + b"]"


def _parse_upload(body: bytes, content_type: str) -> Payload:
    """Answers are matched to files by their order, so no part may be passed over."""
    parts: list[File | Field] = []
    ended: list[bool] = []

    def add(part: File | Field) -> None:
        parts.append(part)
        check_image_count(len(parts) - len(_FIELDS))

    try:
        # Starlette's `request.form()` does not say whether the last part was whole.
        parser = FormParser(
            "multipart/form-data",
            on_field=add,
            on_file=add,
            on_end=lambda: ended.append(True),
            boundary=parse_options_header(content_type)[1].get(b"boundary"),
            config={"MAX_MEMORY_FILE_SIZE": BODY_BYTES},
        )
        parser.write(body)
    except ValueError as error:
        raise RequestError(f"The upload is malformed: {str(error)[:200]}") from None
    if not ended:
        raise RequestError("The upload is cut short: it has no closing boundary. Send it again.")
    files: list[Instance] = []
    fields = dict.fromkeys(_FIELDS, b"")
    for index, part in enumerate(parts):
        if isinstance(part, File):
            files.append(_content(part))
        elif part.field_name in _FIELDS:
            fields[part.field_name] = part.value or b""
        else:
            raise RequestError(f"Part {index} of the upload has no file name. {_UPLOAD_ADVICE}")
    if not files:
        raise RequestError(f"The upload holds no file. {_UPLOAD_ADVICE}")
    check_image_count(len(files))
    signature_name, min_probability, boxes, embedding = fields.values()
    options = _object_options(min_probability, boxes, len(files))
    name = signature_name.decode(errors="replace")
    return Payload(files, False, name, *options, _wants_embedding(embedding))


def _content(file: File) -> bytes:
    file.file_object.seek(0)
    return file.file_object.read()
