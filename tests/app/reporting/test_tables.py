import csv

import pandas as pd

from app.reporting.tables import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", "@a", "007", "NA", "猫", 'a,"b"\nc']
    frame = pd.DataFrame({"class": names, "scale": [50, "all"] * 3, "gain": -0.25})
    write_csv(frame, tmp_path / "table.csv")

    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows] == ["'=1+1", "'@a", *names[2:]]
    assert [row["scale"] for row in rows] == ["50", "all"] * 3
    assert {row["gain"] for row in rows} == {"-0.25"}
    assert frame["class"].tolist() == names
