import pytest

from scaleproof.wording import first_line


@pytest.mark.parametrize("depth", [1, 36, 37, 38, 500])
def test_a_library_error_keeps_its_cause_after_a_path_of_any_length(depth):
    line = first_line(
        OSError(f"Cannot write {'folder/' * depth}model; No space left on device\nat")
    )
    assert line.startswith("Cannot write folder/")
    assert line.endswith("model; No space left on device.")
    assert len(line) <= 301
