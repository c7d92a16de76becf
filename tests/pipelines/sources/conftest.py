import csv

import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source


@pytest.fixture
def with_columns(tmp_path, save_photo):
    """Open a table of these columns, each a list or words. Paths and labels have defaults."""

    def save_and_open(columns, **flags):
        cells = {k: v.split() if isinstance(v, str) else v for k, v in columns.items()}
        count = len(next(iter(cells.values())))
        cells.setdefault("path", [f"{number}.png" for number in range(count)])
        if not {"label", "labels", "tags"} & cells.keys() and flags.pop("labelled", True):
            cells["label"] = ["ab"[number % 2] for number in range(count)]
        for path in cells["path"]:
            save_photo(tmp_path / path)
        with (tmp_path / "table.csv").open("w", newline="") as file:
            csv.writer(file).writerows([cells, *zip(*cells.values(), strict=True)])
        return open_source(DataSettings(str(tmp_path / "table.csv"), **flags))

    return save_and_open
