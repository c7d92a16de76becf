"""All that `DataSettings.reading_version` changes about reading and splitting data.

A stored run must find the examples, classes and splits that it began with, so a rule that would
change or refuse them holds only from the format that introduced it. To add one, declare it in
`Rules` and test `settings.rules.NAME` where it applies.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Since:
    version: int

    def __get__(self, rules: "Rules", owner: type) -> bool:
        return rules.version >= self.version


@dataclass(frozen=True)
class Rules:
    """Whether each rule holds for a run of this format."""

    version: int

    boxes = _Since(2)
    """Annotation files and box columns give an example for each box."""
    box_exports = _Since(5)
    """Boxes are read as their exporters mean them: rotated, once each, and in the user's splits."""
    input_checks = _Since(2)
    """Damaged or blank images, stray quotes and splits in place of classes are refused."""
    spellings = _Since(2)
    """Spellings of one label or group, such as Cat and cat, are merged."""
    near_duplicates = _Since(2)
    """Near duplicates stay in one split, unless the user turns that off."""
    named_groups = _Since(5)
    """A column or folders that name patients, videos or the like give the groups."""
    named_splits = _Since(5)
    """Columns such as `is_test` and folders in paths give the splits; unclear ones are refused."""
    label_files = _Since(5)
    """Tables within a folder give its photos' labels, splits and groups."""
    single_labels = _Since(5)
    """A list of one label is that label, and photos with several labels are refused."""
    flipped_copies = _Since(5)
    """Copies that are flipped horizontally or vertically are near duplicates too."""
    cross_validation = _Since(5)
    """With few images a class, cross-validation may stand in for the splits that are missing."""
    by_content = _Since(5)
    """A photo's place in the training order and its stored views follow from its content alone."""
    compact_features = _Since(5)
    """Features are stored in 4 bits, for fewer views, and fewer second looks if there are many."""
