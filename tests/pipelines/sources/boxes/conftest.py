import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source


@pytest.fixture
def opened(tmp_path, save_photo):
    """Write text files, and photos of 40 by 20 pixels for `None`, and open them."""

    def save_and_open(files, data="", **flags):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                save_photo(tmp_path / name, (20, 40))
            else:
                (tmp_path / name).write_text(text)
        return open_source(DataSettings(str(tmp_path / data), **flags))

    return save_and_open
