"""Saving, external weights, and the commands."""

from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import camshaft
from camshaft import surgery
from camshaft.graph import saving
from tests.graph.models import assert_close, noise, parse, run

X = noise(1, 32)


def two_layers():
    text = "(float[1,32] x) => (float[1,32] y) { a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, v) }"
    return parse(text, w=(32, 32), v=(32, 32))


def assert_as_before(path):
    onnx.checker.check_model(path, full_check=True)
    (y,) = onnxruntime.InferenceSession(path).run(["y"], {"x": X})
    assert_close({"y": y}, run(two_layers(), x=X), 1e-6)


@pytest.fixture
def external(camshaft_command):
    onnx.save(two_layers(), "model.onnx", save_as_external_data=True, location="weights.onnx.data")


@pytest.mark.parametrize("edit", ["extract --to y", "fold", "batch --size N", "outputs --add r"])
def test_external_weights_stay_external(edit, external, camshaft_command):
    status, out, err = camshaft_command(f"surgery {edit} model.onnx -o new/out.onnx")
    assert status == 0, err
    assert "Wrote new/out.onnx and new/out.onnx.data, with 3 nodes." in out
    assert Path("new/out.onnx").stat().st_size < 1000
    Path("weights.onnx.data").unlink()
    assert_as_before("new/out.onnx")


def test_weights_can_be_brought_inside(external, camshaft_command):
    camshaft_command("surgery fold model.onnx -o out.onnx --no-external-data")
    assert not Path("out.onnx.data").exists()
    assert_as_before("out.onnx")


def test_a_model_that_onnx_ir_loaded_brings_its_weights(external):
    surgery.save(surgery.fold(ir.load("model.onnx")), "out.onnx")
    assert_as_before("out.onnx")


def test_weights_that_one_file_cannot_hold_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "LARGEST_MESSAGE", saving._ROOM_FOR_NODES + 5000)
    assert [file.name for file in surgery.save(two_layers(), tmp_path / "m.onnx")] == [
        "m.onnx",
        "m.onnx.data",
    ]
    assert_as_before(str(tmp_path / "m.onnx"))


def test_weights_that_one_file_cannot_hold_are_not_forced_into_it(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "LARGEST_MESSAGE", 5000)
    with pytest.raises(camshaft.Error, match="Save it with external data"):
        surgery.save(two_layers(), tmp_path / "m.onnx", external_data=False)


def test_the_sources_weights_are_never_overwritten(external):
    before = Path("weights.onnx.data").read_bytes()
    with pytest.raises(camshaft.Error, match="would replace the weights of"):
        surgery.save(surgery.fold(surgery.extract("model.onnx", outputs="a")), "weights.onnx")
    assert Path("weights.onnx.data").read_bytes() == before


def test_the_commands_describe_what_they_wrote(camshaft_command):
    onnx.save(two_layers(), "model.onnx")
    assert "x  float32  [N, 32]" in camshaft_command("surgery batch model.onnx -o free.onnx --size N")[1]
    out = camshaft_command("surgery extract free.onnx -o part.onnx --from a --to r --shapes a:5x32")[1]
    assert "with 1 node." in out
    assert "a  float32  5x32" in out
    camshaft_command("surgery outputs model.onnx -o head.onnx --add r --drop y")
    assert [output.name for output in onnx.load("head.onnx").graph.output] == ["r"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fold model.onnx -o model.onnx", "would replace a file that this command reads"),
        ("extract model.onnx -o out.onnx", "Give --from, --to or both"),
        ("outputs model.onnx -o out.onnx", "Give --add, --drop or both"),
        ("outputs model.onnx -o out.onnx --add nothing", "no tensor or node named 'nothing'"),
        ("batch model.onnx -o out.onnx --size 1.5", "--size cannot be '1.5'"),
        ("batch model.onnx -o out.onnx --size 0", "The batch cannot be 0"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(line, message, camshaft_command):
    onnx.save(two_layers(), "model.onnx")
    status, _, err = camshaft_command(f"surgery {line}")
    assert (status, message in err) == (2, True), err
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
