import pytest

from camshaft.core.errors import FileError, InputError
from camshaft.vision.tasks.detection.kitti import read_kitti

REST = "0 0 0 0 0 0 0"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "labels").mkdir()
    for name in ("a.1.png", "b.png"):
        (tmp_path / name).touch()

    def run(text, name="a.1.txt"):
        (tmp_path / "labels" / name).write_bytes(text.encode())
        coco = read_kitti(tmp_path, tmp_path / "labels", ("", "car", "hot dog", "7", "car 2"))
        return [[(a.category_id, a.bbox, a.iscrowd) for a in items] for items in coco.annotations.values()]

    return run


def test_names_match_whatever_their_case_and_spaces(read):
    names = ("Car", "hot dog", "HOT_DOG", "7")
    text = "\ufeff" + "".join(f"{name}\t0.0 0 -1.5  1 2 4 8.5 {REST} 0.9\r\n\r\n" for name in names)
    assert read(text, "a.1.TXT") == [[(n, (1, 2, 3, 6.5), False) for n in (1, 2, 2, 3)], []]


@pytest.mark.parametrize("score", ["", " 0.9"])
def test_a_name_may_end_in_a_number(read, score):
    assert read(f"car 2 0 0 0 1 2 4 8 {REST}{score}")[0] == [(4, (1, 2, 3, 6), False)]


def test_dontcare_is_a_crowd_of_every_class(read):
    assert read(f"DontCare -1 -1 -10 1 2 4 8 {REST}")[0] == [(n, (1, 2, 3, 6), True) for n in (1, 2, 3, 4)]


def test_whatever_goes_unscored_is_named(read, tmp_path, caplog):
    (tmp_path / "labels/lost.txt").touch()
    assert read(f"Van 0 0 0 1 2 4 8 {REST}") == [[], []]
    for words in ("no label file: the images b.", "no image: the label files lost.", "(Van)"):
        assert words in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "0 0.5 0.5 0.1 0.1",
        f"car 0 0 0 1,5 2 4 8 {REST}",
        f"car 0 0 0 nan 2 4 8 {REST}",
        f"car 0 0 0 5 2 4 8 {REST}",
    ],
)
def test_a_wrong_line_is_named(read, line):
    with pytest.raises(InputError, match=r"Line 2 of the label file .*a\.1\.txt"):
        read(f"\n{line}")


def test_labels_of_other_images_are_refused(read):
    with pytest.raises(FileError, match="no label file"):
        read("", "other.txt")
