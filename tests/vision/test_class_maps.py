import pytest

from camshaft.core.errors import Error
from camshaft.vision.tasks.detection.class_maps import FirstLine, read_class_map


@pytest.mark.parametrize(
    ("name", "text", "first", "expected"),
    [
        ("a.txt", "\ufeffcat \r\nhot dog\r\n\r\n", FirstLine.ONE, ("", "cat", "hot dog")),
        ("a.txt", "cat\n\ndog", FirstLine.ZERO, ("cat", "", "dog")),
        ("a.txt", "Background\ncat", FirstLine.ONE, ("Background", "cat")),
        ("a.txt", "cat;dog;", FirstLine.BY_COUNT, ("", "cat", "dog")),
        ("a.names", "cat\ndog\nowl", FirstLine.BY_COUNT, ("cat", "dog", "owl")),
        ("a.YAML", "1: no\n3: 7", FirstLine.ZERO, ("", "no", "", "7")),
        ("data.yaml", "path: data\nnames: [cat, dog]", FirstLine.ZERO, ("cat", "dog")),
        ("config.json", '{"id2label": {"0": "cat", "2": "dog"}}', FirstLine.ONE, ("cat", "", "dog")),
        ("a.json", '{"dog": 2, "cat": 1}', FirstLine.ZERO, ("", "cat", "dog")),
    ],
)
def test_names_go_to_their_labels(tmp_path, name, text, first, expected):
    (tmp_path / name).write_bytes(text.encode())
    assert read_class_map(tmp_path / name, first, 3) == expected


@pytest.mark.parametrize("text", ["", "cat", "{", "cat: dog", "-1: cat", "1: [cat]", "cat: 1\ndog: 1"])
def test_a_file_that_names_no_labels_is_refused(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(Error, match=r"The class map .*a\.yaml"):
        read_class_map(tmp_path / "a.yaml", FirstLine.ZERO, None)


@pytest.mark.parametrize(
    ("name", "text", "count", "warned"),
    [
        ("a.txt", "cat\ndog", 3, False),
        ("a.txt", "cat\ndog", None, False),
        ("a.txt", "cat\ndog", 2, True),  # Trained with ids from 0.
        ("a.txt", "cat\ndog", 4, True),  # Trained with a gap in the ids.
        ("a.yaml", "1: cat", 4, False),
        ("a.yaml", "4: cat", 4, True),
    ],
)
def test_names_that_do_not_fit_the_model_draw_a_warning(tmp_path, caplog, name, text, count, warned):
    (tmp_path / name).write_text(text)
    read_class_map(tmp_path / name, FirstLine.ONE, count)
    assert ("may be shifted" in caplog.text) == warned
