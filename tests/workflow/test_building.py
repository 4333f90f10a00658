import re
from pathlib import Path

import pytest

import camshaft
from camshaft import api

TENSORRT = "gen_trt_engine.tensorrt"


def engine():
    return camshaft.load("results/model.engine")


def test_the_engine_holds_the_specs_choices(project):
    project.run("gen_trt_engine", f"{TENSORRT}.opt_batch_size=2")
    assert engine().shape_range("x") == ((1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8))
    assert (engine().precision, engine().network) == ("tf32", "classification_pyt")
    assert engine().labels == ("red", "green", "blue")
    assert (engine().recipe["resize"], engine().recipe["crop"]) == ("stretch", [8, 8])


@pytest.mark.parametrize("override", ["~dataset", "dataset.root_dir=???", "dataset.classes_file=/absent.txt"])
def test_no_dataset_is_needed(project, override):
    project.run("gen_trt_engine", override, "~preprocess")
    assert engine().labels is None
    assert (engine().recipe["resize"], engine().recipe["std"]) == ("tao", [0.229, 0.224, 0.225])


def test_a_grey_model_builds_but_is_given_no_guessed_recipe(project):
    project.write_model("N, 1, 1, 3", body="scores = Flatten(x)")
    project.run("gen_trt_engine", "~preprocess")
    assert engine().recipe is None
    with pytest.raises(camshaft.Error, match="mean has 3 values, for grey images"):
        project.run("evaluate", "~preprocess")


@pytest.mark.parametrize(
    ("overrides", "extent"),
    [
        (["gen_trt_engine.input_height=6", "gen_trt_engine.input_width=10", "dataset.img_size=7"], (6, 10)),
        (["preprocess.crop=[6,10]"], (6, 10)),
        (["dataset.img_size=7"], (7, 7)),
    ],
)
def test_dynamic_sides_come_from_the_spec(project, overrides, extent):
    project.write_model("N, 3, H, W")
    with pytest.raises(camshaft.Error, match=r"(?s)height .* is dynamic.*input_height=H"):
        project.run("gen_trt_engine")
    project.run("gen_trt_engine", *overrides)
    assert engine().shape_range("x")[2] == (4, 3, *extent)


def test_build_settings_reach_the_builder(project, monkeypatch):
    given, build = {}, api.build

    def build_on_the_cpu(model, **options):
        given.update(options)
        return build(model, **options | {"device": "cpu"})

    monkeypatch.setattr(api, "build", build_on_the_cpu)
    monkeypatch.setattr("camshaft.workflow.actions.gpus", lambda: ["first", "second"])
    overrides = [
        "gen_trt_engine.gpu_id=1",
        "gen_trt_engine.timing_cache=times",
        f"{TENSORRT}.workspace_size=3",
    ]
    project.run("gen_trt_engine", *overrides, f"{TENSORRT}.data_type=FP16", device=None)
    assert (given["device"], given["precision"]) == ("cuda:1", "fp16")
    assert (given["timing_cache"], given["workspace_bytes"]) == (Path.cwd() / "times", 3 << 30)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["gen_trt_engine.onnx_file=absent.onnx"], "absent.onnx"),
        (["gen_trt_engine.onnx_file=spec.yaml"], "ONNX"),
        (["gen_trt_engine.trt_engine=model.onnx"], "would replace a file that this command reads"),
        (["gen_trt_engine.input_width=9"], "input_width is 9, but the model fixes that axis"),
        (["preprocess.crop=9"], "images of 3x9x9"),
        (["dataset.classes_file=spec.yaml"], "scores 3 classes"),
        ([f"{TENSORRT}.max_accuracy_drop=1"], "needs sample data"),
        ([f"{TENSORRT}.data_type=fp16", f"{TENSORRT}.layers_precision=[/a:fp32]"], "No layer matches"),
    ],
)
def test_a_failed_build_is_recorded_and_keeps_the_earlier_files(built, overrides, message):
    files = [Path("results/model.engine"), Path("model.onnx")]
    before = [path.read_bytes() for path in files]
    with pytest.raises(camshaft.Error):
        built.run("gen_trt_engine", *overrides)
    record = built.statuses("gen_trt_engine")[-1]
    assert record["status"] == "FAILURE"
    assert re.search(message, record["message"])
    assert [path.read_bytes() for path in files] == before


def test_every_precision_that_a_refusal_offers_is_accepted(project):
    with pytest.raises(camshaft.Error) as refusal:
        project.run("gen_trt_engine", f"{TENSORRT}.data_type=int4")
    built = set()
    for name in re.findall(r"'(\w+\d)'", refusal.value.cause.partition("should be")[2].partition("not ")[0]):
        project.run("gen_trt_engine", f"{TENSORRT}.data_type={name}")
        built.add(engine().precision)
    assert built == {"tf32", "fp16", "bf16", "int8", "fp8"}


@pytest.mark.parametrize("key", ["results_dir", "gen_trt_engine.results_dir"])
def test_the_remedy_for_an_unwritable_results_folder_works(project, key):
    with pytest.raises(camshaft.Error, match="Cannot write to the results folder") as refusal:
        project.run("gen_trt_engine", f"{key}=spec.yaml")
    advice = re.search(r"\S+=FOLDER", refusal.value.remedy)[0]
    project.run("gen_trt_engine", f"{key}=spec.yaml", "gen_trt_engine.trt_engine=model.engine", advice)
    assert "SUCCESS" in Path("FOLDER/status.json").read_text()
