from pathlib import Path

import pytest

from camshaft.core.errors import FileError, InputError
from camshaft.vision.classes import Classes, read_classes


@pytest.mark.parametrize(
    "content",
    [
        "zebra\nhot dog\ncafé\n".encode(),
        "zebra \r\n\r\n hot dog\r\ncafé".encode("utf-8-sig"),
        "zebra\r\nhot dog\r\ncafé\r\n".encode("utf-16"),
        "zebra;hot dog;café\n".encode(),
    ],
)
def test_names_keep_the_files_order(tmp_path, caplog, content):
    (tmp_path / "classes.txt").write_bytes(content)
    assert read_classes(tmp_path / "classes.txt").names == ("zebra", "hot dog", "café")
    assert "TAO Deploy sorts them" in caplog.text


def test_another_encoding_is_not_guessed_at(tmp_path):
    (tmp_path / "classes.txt").write_bytes("ant\ncafé\n".encode("cp1252"))
    with pytest.raises(FileError, match=r"Line 2 .* is not UTF-8"):
        read_classes(tmp_path / "classes.txt")


def test_an_empty_list_is_an_error(tmp_path):
    (tmp_path / "classes.txt").write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        read_classes(tmp_path / "classes.txt")


def test_an_image_takes_the_class_of_its_nearest_class_folder():
    paths = [Path("/set/day1/ant/1.png"), Path("/set/cafe\u0301/indoors/2.png")]
    assert list(Classes(("café", "ant"), "").indices_of(paths, Path("/set")).values()) == [1, 0]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/set/1.png", "no class folder"),
        ("/set/ant/1.png", "not named for a class"),
        ("/set/crane/1.png", "2 classes"),
    ],
)
def test_an_image_of_no_certain_class_is_an_error(path, message):
    with pytest.raises(InputError, match=message):
        Classes(("crane", "crane", "set"), "").indices_of([Path(path)], Path("/set"))
