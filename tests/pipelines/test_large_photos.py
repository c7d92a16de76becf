import threading

import numpy as np
import pytest

from pipelines.budget import Budget
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.views.protocols import View
from pipelines.views.rendering import render


def test_small_shares_run_together_and_a_large_one_waits_for_them():
    budget, events = Budget(10), []

    def large():
        with budget.holding(99):
            events.append("large")

    thread = threading.Thread(target=large)
    with budget.holding(5), budget.holding(5):
        thread.start()
        thread.join(0.05)
        events.append("small")
    thread.join()
    assert events == ["small", "large"]


@pytest.mark.parametrize("limit", [0, 500])
def test_large_photos_are_rendered_like_the_rest_and_in_order(photo_folder, monkeypatch, limit):
    photo_folder({"a": 2, "c": 2})
    source = open_source(DataSettings(str(photo_folder({"b": 2}, (30, 40)))))

    def rendered():
        return list(render(source, source.examples, (8, 8, 3), "pad", [View(), View(zoom=2)]))

    expected = rendered()
    monkeypatch.setattr("pipelines.views.rendering._LARGE_PIXELS", limit)
    np.testing.assert_array_equal(rendered(), expected)
