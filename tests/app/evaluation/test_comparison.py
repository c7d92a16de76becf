"""The papers' own tables, recomputed from their published rows."""

import numpy as np
import pandas as pd
import pytest

from app.evaluation.metrics import comparison
from tests.app.evaluation.grids import answers_of

# Kumar and Sharma 2021, Tables 5 to 8, in thousandths: LeNet5, then SFCNN. `all` comes last.
CIFAR_10 = {
    "accuracy": (
        [449, 478, 531, 577, 265, 217, 149, 381],
        [438, 487, 547, 586, 351, 193, 159, 394],
    ),
    "precision": (
        [427, 448, 490, 525, 386, 157, 129, 388],
        [467, 516, 568, 591, 401, 206, 165, 419],
    ),
    "sensitivity": (
        [353, 469, 0, 377, 316, 439, 624, 339, 430, 463],
        [389, 517, 240, 469, 273, 374, 559, 317, 439, 379],
    ),
    "specificity": (
        [970, 972, 1000, 854, 957, 838, 887, 943, 962, 929],
        [959, 946, 950, 856, 974, 890, 920, 961, 926, 946],
    ),
}
FASHION_MNIST = {
    "accuracy": (
        [575, 654, 785, 895, 703, 373, 295, 611],
        [480, 573, 743, 880, 647, 369, 267, 566],
    ),
    "precision": (
        [616, 708, 813, 894, 733, 342, 307, 676],
        [527, 596, 756, 880, 681, 369, 300, 579],
    ),
    "sensitivity": (
        [796, 824, 424, 521, 303, 933, 206, 510, 926, 671],
        [531, 734, 303, 727, 313, 857, 179, 561, 750, 700],
    ),
    "specificity": (
        [851, 999, 957, 988, 981, 894, 974, 993, 936, 994],
        [939, 991, 960, 901, 970, 932, 966, 968, 900, 990],
    ),
}


@pytest.mark.parametrize(
    ("rows", "published"),
    [
        (CIFAR_10, ["5/7", "7/7", "5/7", "5/10", "6/10"]),
        (FASHION_MNIST, ["0/7", "1/7", "0/7", "4/10", "3/10"]),
    ],
)
def test_hit_rates_are_the_sfcnn_papers(rows, published):
    def table(length, **columns):
        columns = {name: np.ravel(values) for name, values in columns.items()}
        models = np.repeat(["lenet5", "sfcnn"], length)
        return pd.DataFrame({"model": models, "protocol": "seven-scales", **columns})

    scales = table(8, accuracy=rows["accuracy"], precision=rows["precision"])
    scales["recall"], scales["scale"] = (
        scales["accuracy"],
        [150, 140, 120, 100, 80, 60, 50, "all"] * 2,
    )
    classes = table(10, sensitivity=rows["sensitivity"], specificity=rows["specificity"])

    rates = comparison.hit_rate_table(scales, classes)
    assert rates["metric"].tolist() == [*comparison.SCALE_METRICS, *comparison.CLASS_METRICS]
    assert [f"{row.hits}/{row.out_of}" for row in rates.itertuples()] == published


def test_a_tie_is_no_hit_and_a_class_without_images_does_not_count():
    assert comparison.hit_rate([0.1 + 0.2, 0.6, np.nan], [0.3, 0.5, np.nan]) == (1, 2)


def with_errors(name, error, scaled_error):
    """10,000 images whose errors, in hundredths of a percent, are as given."""
    cropped = 3 * scaled_error - error
    wrong = [np.arange(10_000) < count for count in (error, cropped // 2, cropped - cropped // 2)]
    predicted = np.array(wrong, int)
    labels = np.zeros(10_000, int)
    return answers_of(labels, predicted, scales=(100, 114, 133), model=name)


def test_drops_and_improvements_are_the_sicnn_papers():
    models = [with_errors("cnn", 1733, 2482), with_errors("sicnn", 1422, 1883)]
    costs = pd.DataFrame({"model": ["cnn", "sicnn"], "train_seconds": [50, 300]})
    costs = costs.assign(parameters=9, train_loss=0.5, seconds=1.0)
    summary = comparison.summary_table(pd.concat(models), costs).round(4)

    assert summary["performance_drop"].tolist() == [0.4322, 0.3242]
    assert summary["error_reduction"][1] == pytest.approx(0.1794, abs=1.1e-4)  # the paper cuts
    assert summary["scaled_error_reduction"][1] == 0.2413
    assert summary["training_cost"].tolist() == [1, 6]


def test_differences_are_gains_over_the_first_model():
    models = [with_errors("cnn", 1733, 2482), with_errors("sicnn", 1422, 1883)]
    table = comparison.difference_table(pd.concat(models)).set_index("scale")
    assert table["difference"][[100, "all"]].tolist() == pytest.approx([0.0311, 0.0599])
    assert (table["difference_low"] > 0).all()
    assert table["difference"].between(table["difference_low"], table["difference_high"]).all()


def test_a_flawless_model_has_no_performance_drop_to_state():
    assert np.isnan(comparison.performance_drop(0.0, 0.1))
