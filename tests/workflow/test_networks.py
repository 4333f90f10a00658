import json
from pathlib import Path

import jsonschema
import pytest
from typer.testing import CliRunner

import camshaft
from camshaft.cli.main import app
from camshaft.workflow.actions import dry_run
from camshaft.workflow.document import Document
from camshaft.workflow.names import Action


@pytest.mark.parametrize("network", ["mae", "nvdinov2", "centerpose", "video_clip"])
def test_an_engine_only_network_builds_and_refuses_the_rest_by_name(project, network):
    project.write_spec(network)
    project.run("gen_trt_engine")
    assert project.engine().network == network
    assert (project.engine().recipe is None) == (network != "centerpose")
    for action in (Action.EVALUATE, Action.INFERENCE):
        refusal = f"{action} is not covered for {network}"
        with pytest.raises(camshaft.Error, match=refusal):
            project.run(action)
        assert refusal in dry_run(action, Document(Path("spec.yaml")), network)


def test_every_input_gets_the_batch(workspace):
    inputs = "float[N, 2, 3, 8, 8] video, int64[M, 7] ids"
    outputs = "float[N, 2, 3, 8, 8] a, int64[M, 7] b"
    workspace.write_graph(f"({inputs}) => ({outputs}) {{a = Relu(video) b = Neg(ids)}}")
    workspace.write_spec("video_clip")
    workspace.run("gen_trt_engine")
    assert [workspace.engine().shape_range(name)[2] for name in ("video", "ids")] == [(4, 2, 3, 8, 8), (4, 7)]


@pytest.mark.parametrize(
    ("override", "sides"),
    [
        ("preprocess={resize: bounded, size: 40, max_size: 60}", [(32, 32), (40, 40), (60, 60)]),
        (
            "gen_trt_engine={min_height: 4, opt_height: 6, max_height: 9, input_width: 5}",
            [(4, 5), (6, 5), (9, 5)],
        ),
    ],
)
def test_sides_may_span_a_range(project, override, sides):
    project.write_model("N, 3, H, W")
    assert project.run_all(override)["top_1_accuracy"] == 5 / 7
    assert [shape[2:] for shape in project.engine().shape_range("x")] == sides


def test_a_list_with_a_missing_item_is_missing(project):
    document = Document(Path("spec.yaml"), ["dataset.test_dataset.images_dir=['???']"])
    assert dry_run(Action.EVALUATE, document, None).endswith("#   dataset.test_dataset.images_dir\n")


def test_default_specs_never_replaces_an_edited_file(workspace):
    arguments = ["model_agnostic", "default_specs", "results_dir=out", "model_name=classification_tf2"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert "top_k: 3" in Path("out/experiment.yaml").read_text()
    Path("out/experiment.yaml").write_text("mine")
    assert "would replace" in str(CliRunner().invoke(app, arguments).exception)


def test_the_schema_takes_what_a_spec_may_hold_and_no_more():
    schema = json.loads(CliRunner().invoke(app, ["classification_pyt", "schema"]).stdout)
    valid = jsonschema.Draft202012Validator(schema).is_valid
    assert valid(
        {"preprocess": {"size": 256, "scale": "1/255", "mean": 0.5, "std": "${a}"}, "train": {"a": 1}}
    )
    assert not valid({"preprocess": {"resize": "squash"}})
    assert not valid({"evaluate": {"batchsize": 2}})
    assert not valid({"evaluate": {"batch_size": "many"}})
