"""TAO's own spec files, for every network that has a row."""

import jsonschema
import pytest
import yaml

from camshaft.core.errors import OptionError
from camshaft.workflow.actions import dry_run, write_default_spec
from camshaft.workflow.document import Document
from camshaft.workflow.names import TAO_NETWORKS
from camshaft.workflow.networks.table import NETWORKS, find_network
from camshaft.workflow.schema import json_schema

BROKEN = {  # In themselves, with the error that says how.
    # Two flat files, which TAO's own schema refuses too.
    "ocrnet/deploy__infer.yaml": "Unknown key batch_size",
    "ocrnet/deploy__trt.yaml": "model is '/workspace/model.etlt'",
    "mae/deploy__gen_trt_engine.yaml": "duplicate key train",
    "mae/skill__gen_trt_engine.yaml": "data_type is 'fp32,fp16'",
    "optical_inspection/skill__gen_trt_engine.yaml": "data_type is 'fp32,fp16'",
}


@pytest.mark.parametrize("network", [name for name in NETWORKS if name in TAO_NETWORKS])
def test_taos_own_specs_pass_with_no_warning(shared, network, caplog):
    paths = sorted((shared / "tao/specs" / network).glob("*.yaml"))
    assert paths
    spec = find_network(network)
    for path in paths:
        for action in spec.actions:
            if reason := BROKEN.get(f"{network}/{path.name}"):
                with pytest.raises(OptionError, match=reason):
                    dry_run(action, Document(path), network)
            else:
                assert action in yaml.safe_load(dry_run(action, Document(path), network))
        if not reason:
            jsonschema.validate(Document(path).tree, json_schema(spec))
            assert not [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
        caplog.clear()


@pytest.mark.parametrize("network", NETWORKS)
def test_the_default_spec_is_a_valid_one(network, tmp_path):
    write_default_spec(network, tmp_path)
    document, spec = Document(tmp_path / "experiment.yaml"), find_network(network)
    jsonschema.validate(document.tree, json_schema(spec))
    for action in spec.actions:
        assert f"#   {action}.trt_engine\n" in dry_run(action, document, network)
