import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from app.serving.limits import RequestError
from app.serving.payloads import parse


def instance_of(value, **style):
    return parse(json.dumps({"instances": [value]}, **style).encode(), "").instances[0]


@settings(derandomize=True, deadline=None)
@given(
    arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, max_side=5)),
    st.sampled_from([{}, {"separators": (",", ":")}, {"indent": "\t"}]),
)
def test_pixels_read_back_however_they_are_spaced(pixels, style):
    np.testing.assert_array_equal(instance_of(pixels.tolist(), **style), pixels, strict=True)


def lists(items):
    return st.lists(items, max_size=2)


LEAVES = st.integers(0, 255) | st.sampled_from([256, -1, 10**30, 0.5, "1", None, True, []])


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.recursive(LEAVES, lists, max_leaves=6) | lists(lists(lists(LEAVES))))
def test_exactly_what_numpy_sees_as_an_image_is_accepted(value):
    cells = np.array(value, dtype=object)
    is_image = cells.ndim == 3 and cells.size
    if is_image and all(type(cell) is int and 0 <= cell <= 255 for cell in cells.flat):
        assert instance_of(value).tolist() == value
    else:
        with pytest.raises(RequestError):
            instance_of(value)


@pytest.mark.parametrize("text", ["+/8=", "-_8", "+/\n8=\n"])
def test_base64_may_be_wrapped_unpadded_or_url_safe(text):
    assert instance_of({"b64": text}) == b"\xfb\xff"


@pytest.mark.parametrize(
    "body",
    [
        b'{"instances": [' + b"0," * 500_000 + b"0]}",
        b'{"instances": [[' + b"[]," * 300_000 + b"[]]]}",
        b'{"other": [' + b"{}," * 300_000 + b"{}]}",
        b'{"instances": ' + b"[" * 500_000 + b"]" * 500_000 + b"}",
    ],
    ids=["many instances", "many lists", "unknown key", "deep"],
)
def test_a_refused_body_takes_a_few_times_its_size(body):
    tracemalloc.start()
    try:
        with pytest.raises(RequestError):
            parse(body, "")
        assert tracemalloc.get_traced_memory()[1] < 10 * len(body)
    finally:
        tracemalloc.stop()


FORM = "multipart/form-data; boundary=edge"


def form(*parts):
    head = b"--edge\r\nContent-Disposition: form-data%b\r\n\r\n%b\r\n"
    return b"".join(head % part for part in parts) + b"--edge--"


def file(content):
    return b'; name="image"; filename="a.png"', content


def test_an_upload_that_is_cut_anywhere_is_refused():
    body = form(file(b"one"), (b'; name="signature_name"', b"serving_default"), file(b"two"))
    payload = parse(body, FORM)
    assert (payload.instances, payload.signature_name) == ([b"one", b"two"], "serving_default")
    for length in range(len(body)):
        with pytest.raises(RequestError):
            parse(body[:length], FORM)


@pytest.mark.parametrize("names", [b"", b'; name="image"', b'; name=""'])
def test_a_part_that_is_no_file_cannot_shift_the_answers(names):
    with pytest.raises(RequestError, match="name"):
        parse(form(file(b"one"), (names, b"two"), file(b"three")), FORM)


def test_a_file_with_an_empty_name_keeps_its_place():
    body = form(file(b"one"), (b'; name="image"; filename=""', b"two"), file(b""))
    assert parse(body, FORM).instances == [b"one", b"two", b""]
