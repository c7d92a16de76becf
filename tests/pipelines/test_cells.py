import pytest

from pipelines.cells import as_text


@pytest.mark.parametrize("cell", ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1+1", " =1+1"])
def test_a_formula_is_marked_as_text(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["", "007", "NA", "<b>", "T-shirt/top", "a=b", "猫"])
def test_other_text_is_left_alone(cell):
    assert as_text(cell) == cell
