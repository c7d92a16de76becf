"""The evaluation and the comparison, in Chromium at a phone's width."""

import pandas as pd
import pytest

from app import evaluate
from tests.app.phone import check_on_a_phone
from tests.boxed import boxed_run

pytestmark = pytest.mark.slow


def test_a_runs_report(browser, shared_folder):
    check_on_a_phone(browser, boxed_run(shared_folder).report_path)


def test_a_comparison_of_models_with_long_names(browser, paint, make_run, colour_model, tmp_path):
    files = sorted(paint(tmp_path / "photos").glob("*/*.png"))
    table = pd.DataFrame({"path": files, "label": [file.parent.name for file in files]})
    table["weather"] = [f"overcast, wind force {at % 5}" for at in range(len(files))]
    table.to_csv(data := tmp_path / "table.csv", index=False)
    runs = [
        make_run(tmp_path / f"colours-robust-fine-tuned-{at}", data, model, test_fraction=0.5)[0]
        for at, model in enumerate([colour_model(), colour_model((2, 0, 1))])
    ]
    flags = f"--vote --protocol seven-scales --by weather --out {tmp_path}/out".split()
    evaluate.main([*(str(run.folder) for run in runs), *flags])
    check_on_a_phone(browser, tmp_path / "out/report.html")
