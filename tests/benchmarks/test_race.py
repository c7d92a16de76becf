import pandas as pd
import pytest

from app.models import Task, build_model
from app.train import parse_flags
from benchmarks.racing import collection
from benchmarks.racing.steps import RECIPES, TRACKS, Track, all_steps, flags_of, run_name


@pytest.mark.parametrize("data", TRACKS)
def test_jitter_gets_every_setting_that_robust_gets_and_more_epochs(data):
    jitter, robust = (
        parse_flags(flags_of(data, recipe, seed=1).split()).plan.deciding_flags()
        for recipe in ("jitter", "robust")
    )
    differing = {flag for flag in jitter if jitter[flag] != robust[flag]}
    assert differing <= {"recipe", "architecture", "epochs"}
    assert jitter["epochs"] > robust["epochs"]


def test_the_digits_are_not_mirrored_and_their_networks_keep_to_the_usual_size():
    recipe = parse_flags(flags_of("mnist-scale", "robust", seed=0).split()).plan.recipe
    assert not recipe.augmentation.mirror
    assert build_model(recipe.network, Task((28, 28, 1), 10)).count_params() <= 500_000


def test_every_step_follows_those_it_needs(tmp_path):
    earlier = set()
    for step in all_steps(dict.fromkeys(TRACKS, "data.npz"), tmp_path):
        assert earlier.issuperset(step.needs)
        assert step.name not in earlier
        earlier.add(step.name)


def test_one_data_sets_rows_replace_its_own_and_keep_the_others(tmp_path):
    (path := tmp_path / "scales.csv").write_text(
        "data,scale,accuracy\ncifar10,all,0.885\nfashion,50,0.1\nfashion,all,0.2\nmnist-scale,50,0.8\n"
    )
    rows = pd.DataFrame({"data": ["fashion"], "scale": ["all"], "accuracy": [0.9]})
    collection.replace_rows(path, "fashion", rows)
    assert path.read_text().split()[1:] == [
        "cifar10,all,0.885",
        "fashion,all,0.9",
        "mnist-scale,50,0.8",
    ]


def test_differences_pool_the_seeds_and_keep_the_rivals_apart(tmp_path, monkeypatch):
    monkeypatch.setitem(TRACKS, "mnist-scale", Track("Digits", "seven-scales", seeds=(0, 1)))
    # Right answers of four, by seed and then at the scales 100 and 50
    right = dict(zip(RECIPES, ([(4, 0), (4, 0)], [(3, 2), (3, 1)], [(4, 4), (3, 3)]), strict=True))
    for recipe, seeds in right.items():
        for seed, counts in enumerate(seeds):
            rows = [
                ("seven-scales", scale, image, "a", "a" if image < count else "b")
                for scale, count in zip((100, 50), counts, strict=True)
                for image in range(4)
            ]
            (folder := tmp_path / run_name("mnist-scale", recipe, seed)).mkdir()
            columns = ["protocol", "scale", "source", "true_class", "predicted_class"]
            pd.DataFrame(rows, columns=columns).to_csv(folder / "predictions.csv")
    rows = collection.differences(tmp_path, "mnist-scale").to_dict("records")
    assert {(row["rival"], str(row["scale"])): 16 * row["difference"] for row in rows} == {
        **{("plain", "100"): -2, ("plain", "50"): 14, ("plain", "all"): 6},
        **{("jitter", "100"): 2, ("jitter", "50"): 8, ("jitter", "all"): 5},
    }
