import os
import shutil

import numpy as np
import pytest

from scaleproof.inference.session import ModelSession

NAMES = ["models [old]", *(["what?*", "back\\slash"] if os.name == "posix" else [])]


@pytest.mark.parametrize("name", NAMES)
def test_a_path_like_a_pattern_loads_without_a_link(colours, picture, tmp_path, monkeypatch, name):
    def refuse(*_, **__):
        raise PermissionError("A required privilege is not held by the client")  # as on Windows

    monkeypatch.setattr(os, "symlink", refuse)
    folder = shutil.copytree(colours.export_path(), tmp_path / name / "1")
    expected, found = (
        ModelSession(path).run(picture(0)[None])["probabilities"]
        for path in (colours.export_path(), folder)
    )
    np.testing.assert_array_equal(found, expected)
