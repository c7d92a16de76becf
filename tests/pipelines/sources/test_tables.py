import unicodedata

import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError

CLEAN = """\
path,label,split,group
in/0.png,007,train,g
in/1.png,NA,val,
in/2.png,7,test,h
in/3.png,=1+1,,g
"""


@pytest.fixture
def open_table(photo_folder):
    root = photo_folder({"in": 4})

    def save_and_open(text, name="labels.csv", encoding="utf-8", **flags):
        (root / name).write_bytes(text.replace("ROOT", str(root)).encode(encoding))
        return open_source(DataSettings(str(root / name), **flags))

    return save_and_open


def test_labels_stay_text_and_columns_keep_their_meaning(open_table):
    source = open_table(CLEAN)
    assert [source.class_names[n] for n in source.examples["label"]] == ["007", "NA", "7", "=1+1"]
    assert source.examples["split"].tolist() == ["train", "validation", "test", ""]
    assert source.examples["group"].tolist() == ["g", "", "h", "g"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        "Photos, by label; 2024\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label,split,group", "File Name,CLASS,Split,group_id"),
        CLEAN.replace("train", "Train").replace("val", "VALID"),
        CLEAN.replace("/", "\\"),
        "".join(f'"note, {n}",{line}\n' for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_tables_as_people_save_them_read_the_same(open_table, text):
    assert open_table(text).fingerprint == open_table(CLEAN).fingerprint


def test_other_columns_are_kept(open_table):
    assert "columns" not in open_table(CLEAN.replace("\n", ",,\n")).examples
    source = open_table(CLEAN.replace("group", "Camera"))
    assert source.examples["columns"].tolist() == [{"Camera": cell} for cell in ("g", "", "h", "g")]


def test_flags_name_the_columns(open_table):
    text = CLEAN.replace("path,label,split,group", "Bild,Tier,split,label")
    source = open_table(text, path_column="Bild", label_column="tier", group_column="label")
    assert source.fingerprint == open_table(CLEAN).fingerprint
    with pytest.raises(UserError, match=r"no column 'Hof' for --group-column.*'Bild', 'Tier'"):
        open_table(text, path_column="Bild", group_column="Hof")


@pytest.mark.parametrize("extension", [".png", ""])
@pytest.mark.parametrize("layout", ["{path},{label},{note}", "{note},{path},{label}"])
@pytest.mark.parametrize(
    "notes",
    [('"', '"', "", ""), ('"big', "", "", ""), ('"big', "", '5"', ""), ('"a', '"b, c"', "", "")],
)
def test_a_stray_quote_swallows_no_row(open_table, extension, layout, notes):
    rows = [layout.format(path=f"in/{n}{extension}", label="a", note=notes[n]) for n in range(4)]
    with pytest.raises(UserError, match="Line 2 "):
        open_table("\n".join([layout.replace("{", "").replace("}", ""), *rows]))


@pytest.mark.parametrize("extension", [".png", ""])
@pytest.mark.parametrize("layout", ["{path},{label},{note}", "{note},{path},{label}"])
def test_quoted_cells_may_span_lines(open_table, extension, layout):
    notes = ["dark, blurred\nsmall, far\n\nsee 1.png", '5" nail', "one\ntwo", '"']
    quoted = ['"{}"'.format(note.replace('"', '""')) for note in notes]
    rows = [layout.format(path=f"in/{n}{extension}", label="a", note=quoted[n]) for n in range(4)]
    source = open_table("\n".join([layout.replace("{", "").replace("}", ""), *rows]))
    assert source.examples["columns"].tolist() == [{"note": note} for note in notes]


def test_a_run_of_an_earlier_release_reads_its_table_as_it_did(open_table):
    text = 'path,label,group,note\nin/0.png,Cat,01,"\nin/1.png,a,,"\nin/2.png,cat,1.0,'
    source = open_table(text, reading_version=1)
    assert source.class_names == ("Cat", "cat")
    assert source.examples["group"].tolist() == ["01", "1.0"]


def test_paths_may_be_absolute_or_store_accents_the_other_way(open_table, save_photo, tmp_path):
    save_photo(tmp_path / "photos" / unicodedata.normalize("NFD", "é.png"))
    assert len(open_table("label\tpath\na\tROOT/in/0.png\nb\té.png", "labels.TSV").examples) == 2


def test_labels_that_look_the_same_are_one_class_or_are_reported(open_table, caplog):
    labels = ["red fox", "red\xa0fox", "Red fox", "می\u200cرود", "1", "1.0"]
    text = "path,label\n" + "".join(f"in/0.png,{label}\n" for label in labels)
    source = open_table(text, multi_label_check=False)
    assert source.class_names == ("1", "1.0", "red fox", labels[3])
    assert "'1', '1.0'." in caplog.text


def test_missing_files_are_listed_with_the_broken_ones(open_table):
    text = CLEAN + "in/8.png,7,,\nin/9.png,7,,\n"
    with pytest.raises(UserError, match=r"in/8\.png: No such file.*\n.*in/9\.png"):
        open_table(text)
    assert len(open_table(text, skip_unreadable=True).examples) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,kind\nin/0.png,a\n", "no label column.*'path', 'kind'.*--label-column"),
        ("Title\nscan;label\n", "no path column.*'scan', 'label'.*--path-column"),
        ("in/0.png,a\npath,label\nin/1.png,b\n", "Line 1 .* above the header"),
        ("in/0.png,a\nin/1.png,b\n", "no path column and no label column"),
        ("path,label\n", "no rows below its header"),
        ("path,label,Label\nin/0.png,a,b\n", "two label columns"),
        ("path,label\n\nin/0.png,\n", "Line 3 .* has no label"),
        ("path,label\nin/0.png,red, large\n", "Line 2 .* more cells than the header"),
        ('path,label\nin/0.png,"a\nin/1.png,b\n', "Line 2 .* opens a quote"),
        (CLEAN.replace("test", "tset"), "Line 4 .* has the split 'tset'"),
        (CLEAN.replace(".png", ".jpg"), "None of the files .* --image-root"),
    ],
)
def test_wrong_tables_are_explained(open_table, text, message):
    with pytest.raises(UserError, match=message):
        open_table(text)


def test_another_encoding_is_refused_with_the_fix(open_table):
    with pytest.raises(UserError, match="CSV UTF-8"):
        open_table(CLEAN, encoding="utf-16")
