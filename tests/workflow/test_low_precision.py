"""8-bit builds from folders of images, through a spec and through `camshaft build`."""

import json
from pathlib import Path

import numpy as np
import pytest

import camshaft
from camshaft.cli.main import main
from camshaft.precision.constraints import file_beside, write_constraints
from tests.precision.networks import precisions, report, residual, saved

TENSORRT = "gen_trt_engine.tensorrt"
SPEC = """
gen_trt_engine:
  tensorrt:
    data_type: INT8
    calibration: {cal_image_dir: [data/val], cal_cache_file: cal.bin}
preprocess: {resize: stretch, scale: 1/255, mean: 0.5, std: 0.25}
dataset: {root_dir: data, test_dataset: {images_dir: data/val}}
"""


@pytest.fixture
def project(workspace):
    saved(residual(), "model.onnx")
    random = np.random.default_rng(0)
    for number in range(32):
        pixels = random.integers(0, 256, (16, 16, 3), np.uint8)
        workspace.write_image(f"data/val/c{number % 16:02}/{number}.png", pixels)
    workspace.write_spec("classification_pyt", SPEC)
    return workspace


@pytest.fixture
def command(project, capsys):
    def run(line):
        with pytest.raises(SystemExit) as raised:
            main(line.split())
        return raised.value.code, *capsys.readouterr()

    return run


def input_range():
    (line,) = (line for line in Path("cal.bin").read_text().splitlines() if line.startswith("x: "))
    return 127 * np.uint32(int(line[3:], 16)).view(np.float32)


def calibration(project):
    return report(project.engine())["accuracy"]["calibration"]


def test_calibration_uses_the_tasks_preprocessing(project, caplog):
    project.run_all(f"{TENSORRT}.calibration.method=minmax")
    assert input_range() == pytest.approx(2)
    assert calibration(project) == {"source": "data", "method": "minmax", "samples": 32}
    project.run("gen_trt_engine", f"{TENSORRT}.calibration.method=minmax", "preprocess.std=0.125")
    assert input_range() == pytest.approx(4)
    assert "regenerated: it was made with other preprocessing" in caplog.text


def test_images_are_read_for_a_layer_that_the_model_puts_in_eight_bits(project):
    write_constraints(file_beside("model.onnx"), {"b": "int8"})
    project.run("gen_trt_engine", f"{TENSORRT}.data_type=fp32", f"{TENSORRT}.layers_precision_from=model")
    assert [precisions(project.engine())[name] for name in "bc"] == ["int8", "fp32"]


@pytest.mark.parametrize(("batches", "used"), [(2, 20), (1000, 32)])
def test_the_number_of_images(project, batches, used, caplog):
    keys = f"{TENSORRT}.calibration"
    project.run("gen_trt_engine", f"{keys}.cal_batch_size=10", f"{keys}.cal_batches={batches}")
    assert calibration(project)["samples"] == used
    assert ("there are only 32 images" in caplog.text) == (used == 32)


@pytest.mark.parametrize("folder", ["???", "[]", "/absent"])
def test_images_are_needed_only_without_a_cache(project, folder):
    override = f"{TENSORRT}.calibration.cal_image_dir={folder}"
    with pytest.raises(camshaft.Error, match=r"cal_image_dir|/absent"):
        project.run("gen_trt_engine", override)
    project.run("gen_trt_engine", override, f"{TENSORRT}.data_type=fp16")
    project.run("gen_trt_engine")
    project.run("gen_trt_engine", override)
    assert calibration(project)["source"] == "cache"


@pytest.mark.parametrize("overrides", ["['a:fp32', 's*:fp16']", "{a: fp32, 's*': fp16}"])
def test_layers_precision(project, overrides):
    project.write_spec("classification_pyt", SPEC.replace("INT8", f"int8\n    layers_precision: {overrides}"))
    project.run("gen_trt_engine")
    assert [precisions(project.engine())[name] for name in ("a", "b", "stem")] == ["fp32", "int8", "fp16"]


@pytest.mark.parametrize(
    ("data", "measure"), [("calibration", "agreement"), ("evaluate", "the task's metric")]
)
def test_the_budget(project, data, measure):
    project.run("gen_trt_engine", f"{TENSORRT}.max_accuracy_drop=1", f"{TENSORRT}.accuracy_data={data}")
    assert measure in report(project.engine())["accuracy"]["budget"]["measure"]


def test_one_command_goes_from_onnx_to_int8(command):
    saved(residual(hostile=4), "model.onnx")
    line = "build model.onnx -o e --precision int8 --calibration-images data --calibration-cache cal.bin"
    status, _, err = command(
        f"{line} --calibration-method minmax --max-accuracy-drop 0.2 --layer-precision y:fp32"
    )
    assert status == 0, err
    assert "preprocessing is assumed" in err
    assert 2 < input_range() < 2.7
    facts = json.loads(command("inspect e --json")[1])
    assert (0.5 < facts["quantized_share"] < 1, facts["recipe"]) == (True, None)
    text = " ".join(command("inspect e")[1].split())
    assert "b Conv fp16 the accuracy budget needs it" in text and "lifted: b" in text
    assert "y Gemm fp32 layers_precision says so" in text and "stem Conv int8" not in text
    assert "stem Conv int8" in " ".join(command("inspect e --layers")[1].split())

    raw = "--preprocess scale=1 --preprocess mean=0 --preprocess std=[1,1,1] --preprocess resize=stretch"
    assert command(f"{line} --calibration-method minmax {raw}")[0] == 0
    assert input_range() == pytest.approx(255)
    assert camshaft.load("e").recipe["scale"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs calibration data"),
        ("--calibration-images absent", "absent"),
        ("--calibration-data data", "holds no .npz files"),
        ("--calibration-images data --preprocess meen=0", "mean"),
        ("--calibration-images data --calibration-cache model.onnx", "not a calibration cache"),
        ("--calibration-images data --calibration-cache e", "would replace"),
        ("--speed-only --layer-precision stme:fp16", "Did you mean 'stem'"),
    ],
)
def test_mistakes_on_the_command_line(command, flags, message):
    status, _, err = command(f"build model.onnx -o e --precision int8 {flags}")
    assert status in (1, 2) and message in " ".join(err.split())
    assert not Path("e").exists()
