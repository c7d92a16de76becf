import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import normalize

from app.training.unknown.label_issues import label_issues
from app.training.unknown.prototypes import Samples, bank_rows, fit_bank
from app.training.unknown.threshold import CrossFitted, lowest_kept, predicted_lowest


def examples(sizes, seed=0, spreads=0.1, width=32):
    """Rows, each its own family, and unit vectors around one axis for each class."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    spread = np.broadcast_to(spreads, len(sizes))[labels, None]
    vectors = np.eye(width)[labels] + spread * random.normal(size=(len(labels), width))
    rows = pd.DataFrame({"label": labels, "family": np.arange(len(labels)), "split": "train"})
    return rows.assign(source=rows.index.map(str)), normalize(vectors).astype("float32")


def bank_of(rows, vectors, classes):
    rows = bank_rows(rows, classes)
    return fit_bank(Samples.of_images(vectors[rows.index], rows["label"].to_numpy()), classes)


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_other_directions_score_below_every_class(classes):
    bank = bank_of(*examples([30] * classes), classes)
    rows, vectors = examples([50] * (classes + 1), seed=1)
    scores, is_other = bank(vectors).numpy(), rows["label"] == classes
    assert scores[is_other].max() < scores[~is_other].min()


def test_the_bank_has_one_size_and_holds_no_single_image():
    small, large = (examples(sizes, spreads=0.3) for sizes in ([3, 7, 40], [3, 900, 3000]))
    banks = [bank_of(*each, 3) for each in (small, large)]
    assert banks[0].count_params() == banks[1].count_params()
    for bank, (_, vectors) in zip(banks, (small, large), strict=True):
        assert min(count for count in bank.counts if count) >= 3
        assert (vectors @ bank.prototypes.numpy()).max() < 0.95


def test_a_rare_and_varied_class_is_not_what_the_threshold_costs():
    spreads = (0.05, 0.05, 0.2)
    rows, vectors = examples([400, 400, 10], spreads=spreads)
    fitted = CrossFitted(rows, vectors, 3, [])
    threshold = lowest_kept(fitted.held_out.to_numpy(), 0.02)
    _, rare = examples([0, 0, 200], seed=1, spreads=spreads)
    assert np.mean(fitted.bank(rare) >= threshold) > 0.6
    _, other = examples([0, 0, 0, 200], seed=2, spreads=0.05)
    assert np.mean(fitted.bank(other) >= threshold) < 0.05


def test_copies_do_not_vouch_for_each_other():
    rows, vectors = examples([20, 20])
    rows.loc[:4, ["family", "label"]], vectors[:5] = 0, np.eye(32)[9]
    held_out = CrossFitted(rows, vectors, 2, []).held_out
    assert held_out[:5].max() < held_out[5:].min()


def test_thresholds_keep_the_rate():
    scores = np.arange(100.0)
    assert np.mean(scores >= lowest_kept(scores, 1 - 0.98)) == 0.98
    assert np.mean(scores[:49] >= lowest_kept(scores[:49], 1 - 0.98)) == 1
    draws = np.random.default_rng(0).normal(size=(4000, 7))
    lost = [own[0] < predicted_lowest(own[1:], 6, 0.98) for own in draws]
    assert np.mean(lost) == pytest.approx(0.02, abs=0.008)


def test_wrong_labels_come_first_even_if_their_copies_agree_with_them():
    rows, vectors = examples([200, 200, 8], spreads=0.15, width=256)
    rows.loc[:5, "family"], vectors[:6] = 0, vectors[0]
    rows.loc[:5, "label"] = rows.loc[0, "label"]
    true = rows["label"].copy()
    wrong = rows.index[true < 2][:16]
    rows.loc[wrong, "label"] = 1 - true[wrong]
    table = label_issues(rows, vectors, list("abc"))
    assert list(table) == ["source", "split", "label", "suggested", "score"]
    assert table["score"].is_monotonic_decreasing
    assert set(table.index[:16]) == set(wrong) >= {0, 5}
    assert table["suggested"][wrong].tolist() == ["abc"[label] for label in true[wrong]]
    assert (table["label"] == "c").sum() <= 2


def test_pixels_join_the_backbone_only_if_they_settle_doubts():
    rows, telling = examples([50, 50])
    rows.loc[:9, "label"] = 1 - rows.loc[:9, "label"]
    noise = np.random.default_rng(0).normal(size=telling.shape).astype("float32")
    for vectors, pixels in ((noise, telling), (telling, noise)):
        table = label_issues(rows, vectors, ["a", "b"], pixels.copy)
        assert sorted(table.index) == list(range(10))


@pytest.mark.parametrize("sizes", [[20, 20, 1], [1, 1], [5]])
def test_clean_labels_and_a_class_of_one_image_raise_no_doubt(sizes):
    assert label_issues(*examples(sizes), ["a", "b", "c"][: len(sizes)]).empty
