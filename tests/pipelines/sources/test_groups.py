import pandas as pd
import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.splits.assignment import Splits
from scaleproof.errors import UserError

PAIRS = "1 1 2 2 3 3 4 4 5 5"


def numbered(source):
    """A digit for each example's group, or - if it has none."""
    groups = source.examples["group"]
    return "".join(map(str, pd.factorize(groups.mask(groups == ""))[0])).replace("-1", "-")


def test_no_patient_is_in_two_splits(with_columns):
    source = with_columns({"patient_id": [f"p{number // 4}" for number in range(40)]})
    splits = Splits(source, DataSettings())
    patients = [
        {row["patient_id"] for row in splits.rows(split)["columns"]}
        for split in ("train", "validation", "test")
    ]
    assert [len(each) for each in patients] == [7, 1, 2]
    assert len(set().union(*patients)) == 10


@pytest.mark.parametrize(
    "heading",
    [
        *("Patient ID", "PatientID", "patient", "id_patient", "subject", "video_name", "lesion_id"),
        *("StudyInstanceUID", "source_video", "case", "slide_no", "seq_id", "MRN", "animal_id"),
        *("dicom_patient_id", "patient_barcode", "mouse_id", "youtube_id"),
    ],
)
def test_a_column_that_names_a_patient_or_the_like_gives_the_groups(with_columns, heading):
    assert numbered(with_columns({heading: PAIRS})) == "0011223344"


@pytest.mark.parametrize(
    "columns",
    [
        {"patient_age": PAIRS, "video_length": PAIRS, "camera": PAIRS, "dataset": PAIRS},
        {"person": "0 0 1 1", "video": "yes yes no no", "case": "upper upper lower lower"},
        {"animal": "cat cat dog dog fox fox", "plant_name": "oak oak elm elm ash ash"},
        {"subject": "x y z x y z", "label": "x y z x y z"},
        {"person_id": "1 2 3 1 2 3", "label": "ann bob eve ann bob eve"},
        {"study_id": "7 7 7 7"},
        {"num_videos": PAIRS, "has_lesion": PAIRS, "cat_id": PAIRS, "bird": PAIRS},
    ],
)
def test_other_columns_give_none(with_columns, columns):
    assert set(numbered(with_columns(columns))) == {"-"}


@pytest.mark.parametrize(
    ("columns", "groups"),
    [
        ({"lesion_id": "a b c d e f", "patient_id": "1 1 2 2 3 3"}, "001122"),
        ({"visit": "1 2 1 2 1 2", "study_id": "1 1 1 1 2 2", "patient": "1 1 2 2 3 3"}, "001122"),
        ({"video_id": "1 2 3 4 5 6", "session_id": "1 1 2 2 3 3"}, "001122"),
        ({"patient_id": "1 1.0 NA NA -1 2"}, "00---1"),
        ({"patient_id": "1 NA NA NA 2 2", "lesion_id": "a a b b c d"}, "001122"),
        ({"group": "x x x x y y", "patient_id": "1 1 2 2 3 3"}, "000011"),
    ],
)
def test_the_widest_known_group_is_taken(with_columns, columns, groups):
    assert numbered(with_columns(columns)) == groups


@pytest.mark.parametrize(
    "columns",
    [
        {"sequence": "T1 T1 T2 T2 FLAIR FLAIR"},
        {"video_id": "1 1 2 2 3 3", "session_id": "1 2 2 3 3 1"},
        {"group": "x y x y x y", "patient_id": "1 1 2 2 3 3"},
    ],
)
def test_unclear_groups_are_left_to_the_user(with_columns, columns):
    with pytest.raises(UserError, match=r"--group-column NAME, or give --group-column none"):
        with_columns(columns)
    assert numbered(with_columns(columns, group_column="none")) == "------"
    assert "-" not in numbered(with_columns(columns, group_column=[*columns][-1]))


def test_too_few_groups_are_explained(with_columns):
    source = with_columns({"video_id": "1 2 1 2 1 2 1 2"})
    with pytest.raises(UserError, match=r"Too few images.*--group-column none"):
        Splits(source, DataSettings()).rows("train")


def test_boxes_keep_their_videos_together(with_columns):
    box = {"xmin": "1 1 1 1", "ymin": "1 1 1 1", "xmax": "9 9 9 9", "ymax": "9 9 9 9"}
    assert numbered(with_columns(box | {"video_id": "1 1 2 2", "track_id": "1 2 1 2"})) == "0011"


def test_folders_named_after_patients_are_groups(photo_folder):
    root = str(photo_folder({"a/Patient_01": 2, "a/patient_2": 1, "b/patient_1": 1, "b/2020": 1}))
    assert numbered(open_source(DataSettings(root))) == "001-0"
    assert numbered(open_source(DataSettings(root, group_column="none"))) == "-----"


def test_a_stored_run_keeps_its_images_ungrouped(with_columns):
    assert numbered(with_columns({"patient_id": PAIRS}, reading_version=4)) == "-" * 10
