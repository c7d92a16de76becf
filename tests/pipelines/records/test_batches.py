import numpy as np
import pytest
import tensorflow as tf

from pipelines.augment.transforms import augment_batch
from pipelines.records.batches import MEMORY_LIMIT, TrainingBatches
from pipelines.records.prepared import PreparedData
from pipelines.settings import Augmentation, DataSettings
from pipelines.sources import open_source

AUGMENTED = Augmentation(mirror=True, shift=0.25)
in_memory_and_streamed = pytest.mark.parametrize("memory_limit", [MEMORY_LIMIT, 0])


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """360 images in 8 packs, from a file sorted by class. Each shows its own number."""
    numbers = np.arange(400)
    images = np.zeros((400, 4, 4), np.uint8)
    images[:, 0, 0], images[:, 0, 1] = divmod(numbers, 100)
    path = tmp_path_factory.mktemp("batches") / "numbered.npz"
    test = {"x_test": np.full((1, 4, 4), 255, np.uint8), "y_test": [0]}
    np.savez(path, x_train=images, y_train=numbers // 100, **test)
    settings = DataSettings(str(path))
    records = PreparedData(open_source(settings), settings, (4, 4, 1)).train
    for part in np.array_split(np.arange(records.count), 8):
        records.stored(part)
    return records


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr("pipelines.records.batches._BLOCK_BYTES", 70 * 16)


def stacked(dataset):
    """Images (steps, batch, 4, 4, 1) and labels (steps, batch)."""
    batches = list(dataset.as_numpy_iterator())
    return tuple(np.stack([batch[name] for batch in batches]) for name in ("image", "label"))


def numbers_of(images):
    return (100 * images[:, :, 0, 0, 0] + images[:, :, 0, 1, 0]).astype(int)


@in_memory_and_streamed
def test_an_epoch_is_full_batches_of_distinct_images_with_their_labels(records, memory_limit):
    batches = TrainingBatches(records, 32, (4, 4), 0, Augmentation(), memory_limit=memory_limit)
    images, labels = stacked(batches.epoch(0))
    assert labels.shape == (batches.steps_per_epoch, batches.batch_size) == (11, 32)
    assert len(np.unique(numbers_of(images))) == 11 * 32
    np.testing.assert_array_equal(numbers_of(images) // 100, labels)


@in_memory_and_streamed
def test_batches_mix_the_classes_and_change_between_epochs(records, memory_limit):
    batches = TrainingBatches(records, 32, (4, 4), 0, Augmentation(), memory_limit=memory_limit)
    first, second = (numbers_of(stacked(batches.epoch(epoch))[0]) for epoch in (0, 1))
    assert all(len(np.unique(batch // 100)) == 4 for batch in first)
    assert max(len(np.intersect1d(one, other)) for one in first for other in second) < 20


@in_memory_and_streamed
def test_an_epoch_depends_only_on_the_seed_and_its_number(records, memory_limit):
    def third_epoch(seed, earlier_epochs=()):
        batches = TrainingBatches(records, 8, (4, 4), seed, AUGMENTED, memory_limit=memory_limit)
        for epoch in earlier_epochs:
            stacked(batches.epoch(epoch))
        return stacked(batches.epoch(2))

    expected = third_epoch(seed=5)
    tf.random.set_seed(123)
    np.testing.assert_equal(third_epoch(seed=5, earlier_epochs=[0]), expected)
    assert not np.array_equal(third_epoch(seed=6)[1], expected[1])


@in_memory_and_streamed
def test_workers_share_out_each_augmented_batch(records, memory_limit):
    batches = TrainingBatches(records, 8, (4, 4), 0, AUGMENTED, memory_limit=memory_limit)
    slices = [stacked(batches.epoch(1, worker, 2)) for worker in (0, 1)]
    for whole, *parts in zip(stacked(batches.epoch(1)), *slices, strict=True):
        np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole)


@in_memory_and_streamed
def test_a_worker_augments_only_its_own_share(records, memory_limit, monkeypatch):
    augmented = tf.Variable(0)

    def counting(*arguments):
        batch = augment_batch(*arguments)
        augmented.assign_add(tf.shape(batch["image"])[0])
        return batch

    monkeypatch.setattr("pipelines.records.batches.augment_batch", counting)
    batches = TrainingBatches(records, 8, (4, 4), 0, AUGMENTED, memory_limit=memory_limit)
    _, labels = stacked(batches.epoch(0, worker=1, workers=3))
    assert augmented.numpy() == labels.size == 45 * 3


def test_a_set_that_is_too_large_for_memory_gives_the_same_epochs(records):
    kept, read = (
        TrainingBatches(records, 8, (4, 4), 0, AUGMENTED, memory_limit=limit)
        for limit in (MEMORY_LIMIT, 0)
    )
    np.testing.assert_equal(stacked(kept.epoch(1)), stacked(read.epoch(1)))


def test_a_batch_shrinks_to_a_small_data_set(records):
    batches = TrainingBatches(records, 1000, (4, 4), 0, Augmentation())
    assert stacked(batches.epoch(0))[1].shape == (1, 360)
