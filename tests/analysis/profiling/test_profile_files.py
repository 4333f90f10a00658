import csv
import json

import pytest

from camshaft.analysis.profiling.files import read_report, writer_for
from camshaft.core.errors import FileError
from tests.analysis.profiles import FORMULA, MARKUP, dictated, planned, with_awkward_names


@pytest.fixture(scope="module")
def report():
    return dictated(planned(with_awkward_names()))


def written(report, path):
    writer_for(str(path))(str(path), report, None)
    return path


def test_json_is_read_back_whole(report, tmp_path):
    assert read_report(str(written(report, tmp_path / "p.json"))) == report


def test_the_csv_has_every_node_and_no_formula(report, tmp_path):
    with written(report, tmp_path / "p.CSV").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert {f"'{FORMULA}", MARKUP} <= {row["layer"] for row in rows}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    listed = {name.removeprefix("'") for row in rows for name in row["nodes"].split(" | ")}
    assert listed == {node.name for node in report.nodes}
    assert sum(float(row["microseconds"] or 0) for row in rows) == pytest.approx(
        1e3 * report.summary.kernel_ms
    )


def test_the_trace_lays_the_kernels_end_to_end(report, tmp_path):
    events = json.loads(written(report, tmp_path / "p.trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [span["name"] for span in spans] == [kernel.layer for kernel in report.kernels]
    assert [(span["ts"], span["dur"]) for span in spans[:3]] == [(0, 10), (10, 20), (30, 30)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.pop("kernels"), "is not a profile"),
        (lambda p: p.update(format_version=99), "another release"),
        (lambda p: p["kernels"][1].update(nbytes="many"), "damaged at kernels.1.nbytes"),
        (lambda p: p["kernels"].pop(), "does not list"),
    ],
)
def test_a_damaged_profile_is_explained(report, tmp_path, damage, message):
    path = written(report, tmp_path / "p.json")
    damage(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    with pytest.raises(FileError, match=message):
        read_report(str(path))


@pytest.mark.parametrize("number", ["nan", "inf"])
def test_a_time_that_is_no_number_is_damage(number, tmp_path):
    path = str(tmp_path / "profile.json")
    writer_for(path)(path, dictated(planned(), latency_ms=float(number)), None)
    with pytest.raises(FileError, match=r"damaged at summary\.latency_ms"):
        read_report(path)
