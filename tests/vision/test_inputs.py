from pathlib import Path

import cv2
import numpy as np
import pytest

from camshaft.vision.images import UnreadableImageError
from camshaft.vision.inputs import Inputs, located, unique_names
from camshaft.vision.samples import read_source


def write_video(path, colours):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 5, (32, 16))
    for colour in colours:
        writer.write(np.full((16, 32, 3), colour[::-1], np.uint8))
    writer.release()


def test_names_differ_even_where_case_does_not_count():
    files = ["a/1.png", "b/1.png", "a/1.jpg", "a/only.png", "a_1_png.png", "a/X.png", "a/x.png"]
    names = ["a_1_png_2", "b_1_png", "a_1_jpg", "only", "a_1_png", "a_X_png", "a_x_png_2"]
    assert unique_names([Path("/data", file) for file in files]) == names


def test_a_list_names_files_and_folders_from_its_own_folder(tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("é 1.png", "more/2.png", "more/3.png"):
        (tmp_path / name).touch()
    text = '\ufeff# Mine\r\n"é 1.png" \r\n\r\nmore\\3.png\r\nmore\r\nabsent.png'
    (tmp_path / "list.TXT").write_bytes(text.encode())
    assert [sample.name for sample in Inputs(tmp_path / "list.TXT")] == ["é 1", "3", "2", "absent"]


def test_a_video_gives_its_frames(tmp_path):
    colours = [(250, 0, 0), (0, 250, 0), (0, 0, 250)]
    write_video(tmp_path / "clip.mp4", colours)
    path = (tmp_path / "clip.mp4").rename(tmp_path / "é%d.MP4")
    samples = list(Inputs(path))
    assert [(str(s), s.name) for s in samples] == [(f"{path}#{n}", f"é%d/00000{n}") for n in range(3)]
    np.testing.assert_allclose([read_source(s.images[0]).getpixel((9, 9)) for s in samples], colours, atol=8)


def test_a_broken_video_is_one_unreadable_sample(tmp_path):
    (tmp_path / "clip.mp4").write_text("no video")
    (sample,) = Inputs(tmp_path / "clip.mp4")
    with pytest.raises(UnreadableImageError, match=r"video .*clip\.mp4"):
        read_source(sample.images[0])


@pytest.mark.parametrize("stored", ["\u00e9/a.png", "e\u0301/a.png"])
@pytest.mark.parametrize("written", ["\u00e9\\a.png", "e\u0301/a.png"])
def test_a_file_is_found_however_its_accents_and_separators_are_spelt(tmp_path, stored, written):
    (tmp_path / stored).parent.mkdir()
    (tmp_path / stored).touch()
    assert located(written, tmp_path / "other", tmp_path).samefile(tmp_path / stored)
    assert located("absent.png", tmp_path, tmp_path / "other") == tmp_path / "absent.png"
