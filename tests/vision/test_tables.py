import csv

import pytest

from camshaft.core.csv_files import write_csv
from camshaft.core.errors import InputError
from camshaft.vision.tables import read_csv


@pytest.mark.parametrize(
    "text",
    [
        'path,label,note\n"a,b;é",PASS,\n',
        '\ufeffPath;LABEL;note\r\n"a,b;é"; PASS \r\n;;\r\n',
        "Line 4\r\rpath\tlabel\tnote\t\ra,b;é\tPASS\t\t\r",
        'sep=;\npath;label;note\n"a,b;é";PASS;',
    ],
)
def test_a_table_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    rows = read_csv(tmp_path / "t.csv", "table", ["path", "label"])
    assert rows == [{"path": "a,b;é", "label": "PASS", "note": ""}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,kind\na,b", "no header with the columns path, label"),
        ("path,label\n", "no rows"),
        ("path,label\na,b\na,b,c", "line 3 .* 3 values, for 2 columns"),
        ("path,label\na", "line 2 .* 1 values"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_csv(tmp_path / "t.csv", "table", ["path", "label"])


def test_text_stays_text(tmp_path):
    write_csv(tmp_path / "t.csv", [["=1+1", "-2+A1", "-1", -0.5, "a\rb"]], ["@x"])
    with (tmp_path / "t.csv").open(newline="") as stream:
        assert list(csv.reader(stream)) == [["'@x"], ["'=1+1", "'-2+A1", "-1", "-0.5", "a\rb"]]
