import onnx
import pytest

from camshaft.core.errors import FileError, OptionError
from camshaft.precision.constraints import file_beside, read_constraints, write_constraints
from tests.precision.networks import build, precisions, residual

GIVEN = {"a": "bf16", "sum1": "bf16"}


@pytest.fixture
def model(tmp_path):
    onnx.save(residual(), path := tmp_path / "model.onnx")
    return path


def built(model, **options):
    engine = build(model, "fp16", calibration=None, check=False, layers_precision=GIVEN, **options)
    return [precisions(engine)[name] for name in ("a", "sum1", "c")]


@pytest.mark.parametrize(
    ("options", "expected", "warning"),
    [
        ({}, ["bf16", "bf16", "fp16"], "precisions.json is not used"),
        ({"layers_precision_from": "model"}, ["fp16", "fp32", "fp32"], "layers_precision is not used"),
        ({"layers_precision_from": "merged"}, ["bf16", "fp32", "fp32"], None),
    ],
)
def test_each_source(model, caplog, options, expected, warning):
    """The model's pattern wins even over the spec's exact name."""
    write_constraints(file_beside(model), {"sum*": "fp32", "c": "fp32"})
    assert built(model, **options) == expected
    assert warning in caplog.text if warning else "not used" not in caplog.text


def test_a_model_without_precisions(model, caplog):
    assert built(model, layers_precision_from="merged") == ["bf16", "bf16", "fp16"]
    assert "adds no layer precisions" in caplog.text
    with pytest.raises(FileError, match="camshaft view"):
        built(model, layers_precision_from="model")
    with pytest.raises(OptionError, match="in memory"):
        built(residual(), layers_precision_from="merged")
    with pytest.raises(OptionError, match="spec, model, merged"):
        built(model, layers_precision_from="both")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"layers_precision": {"gone": "fp32"}}', "No layer matches 'gone'"),
        ('{"layers_precision": {"a": "half"}}', "cannot have the precision 'half'"),
        ('{"layers_precision": {"a": "fp32", "a": "fp16"}}', "two values"),
        ('{"a": "fp32"}', "the one key"),
        ('{"layers_precision": {"a": "fp32",}}', "line 1"),
    ],
)
def test_a_mistake_names_the_file(model, text, message):
    file_beside(model).write_text(text)
    with pytest.raises(FileError, match=f"precisions.json.*{message}"):
        built(model, layers_precision_from="model")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_as_windows_saves_it(tmp_path, encoding):
    (path := tmp_path / "p.json").write_text('{"layers_precision": {"é": "FP32"}}\r\n', encoding)
    assert read_constraints(path) == {"é": "fp32"}
