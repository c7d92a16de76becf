import numpy as np
import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError


@pytest.fixture
def found(tmp_path, save_photo):
    """Save the files and the table, and say which file each row loads."""

    def find(files, text, name="labels.csv", **flags):
        pixels = {file: save_photo(tmp_path / file) for file in files.split()}
        (tmp_path / name).write_text(text.replace(" ", "\n"))
        source = open_source(DataSettings(str(tmp_path / name), **flags))
        loaded = [source.load(row, 3) for row in source.examples.index]
        return " ".join(f for image in loaded for f in pixels if np.array_equal(pixels[f], image))

    return find


@pytest.mark.parametrize(
    ("right", "others", "text"),
    [
        ("images/1.jpg images/2.JPEG", "", "id,breed 1,a 2,b"),
        ("cat.1.png cat.2.png", "small/cat.1.png", "image_name,target cat.1,a cat.2,b"),
        ("part1/1.png part2/2.png", "", "image_id,dx 1,a 2,b"),
        ("train/1.png train/2.png", "test/1.png", "id,label 1,a 2,b"),
        ("x/a/1.png x/b/1.png", "", "file,label 1.png,a 1.png,b"),
        ("train/1.png test/1.png", "", "file,label,split 1.png,a,train 1.png,b,test"),
        ("a/1.png b/1.png", "", r"file,label C:\me\a\1.png,a C:\me\b\1.png,b"),
        ("upload/1/x.png", "upload/2/x.png", "choice,id,image a,7,/data/upload/1/x.png"),
        ("mine/x.png", "", "choice,id,image a,7,/data/upload/1/0a1b2c3d-x.png"),
        ("pets/é.png", "", "choice,id,image a,7,/data/local-files/?d=pets/%C3%A9.png"),
    ],
)
def test_files_are_found_as_exports_name_them(found, right, others, text):
    assert found(f"{right} {others}", text) == right


def test_the_name_of_the_table_tells_namesakes_apart(found):
    files, text = "train_images/1.png train_images/2.png test_images/1.png", "id,label 1,a 2,a"
    assert found(files, text, "test.csv", skip_unreadable=True) == "test_images/1.png"
    assert found(files, text, "train.csv") == "train_images/1.png train_images/2.png"


@pytest.mark.parametrize(
    ("files", "text", "message"),
    [
        ("a/1.png b/1.png", "id,label 1,x", "'a/1.png', 'b/1.png'.*--image-root"),
        ("a/1.png a/1.jpg", "id,label 1,x", "'a/1.jpg', 'a/1.png'"),
        ("b/1.png", "path,label a/1.png,x", "None of the files"),
        ("test/1.png", "path,label /old/train/1.png,x", "None of the files"),
        ("in/1.png", "path,label /old/a/1.png,x /old/b/1.png,y", "None of the files"),
    ],
)
def test_a_namesake_is_never_taken(found, files, text, message):
    with pytest.raises(UserError, match=message):
        found(files, text)


def test_image_root_chooses_the_folder(found, tmp_path):
    for root in ("b", str(tmp_path / "b")):
        assert found("a/1.png b/1.png", "id,label 1,x", image_root=root) == "b/1.png"
    with pytest.raises(UserError, match="--image-root c is not a folder"):
        found("", "id,label 1,x", image_root="c")
