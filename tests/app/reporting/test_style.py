import pytest

from app.reporting.style import figure, legible, legible_apart


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_letter_that_the_main_font_lacks_comes_from_another(tmp_path):
    name = "\N{MATHEMATICAL SCRIPT CAPITAL A}"  # matplotlib ships it only in its STIX fonts
    assert legible(name, "#0") == name
    with figure(tmp_path / "plot.png", height=1, width=1, texts=[name]) as drawing:
        drawing.text(0.5, 0.5, name)


def test_a_name_that_cannot_be_drawn_gives_way_and_a_long_one_keeps_its_ends():
    assert legible("a\x1bb", "#0") == "#0"
    assert legible("first " + "x" * 100 + " last", "#0") == "first xxxxxx…xxxxxxxx last"


def test_long_names_keep_the_part_in_which_they_differ():
    names = [f"Speed limit sign of {speed} kilometres per hour" for speed in (30, 80)]
    assert legible_apart([*names, "stop"], ["#0", "#1", "#2"]) == [
        "Speed l…gn of 30 kilomet…",
        "Speed l…gn of 80 kilomet…",
        "stop",
    ]
