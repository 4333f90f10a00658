"""The networks that are covered. To add one, write its module and give it a row."""

from camshaft.core.errors import OptionError, UnsupportedError
from camshaft.workflow.names import TAO_NETWORKS
from camshaft.workflow.networks.classification_pyt import ClassificationPyt
from camshaft.workflow.section import similar
from camshaft.workflow.spec import Spec

NETWORKS: dict[str, type[Spec]] = {
    "classification_pyt": ClassificationPyt,
}
DEFAULT_NETWORK = "classification_pyt"


def find_network(name: str) -> type[Spec]:
    if name in NETWORKS:
        return NETWORKS[name]
    covered = f"The actions cover {', '.join(NETWORKS)}."
    if name in TAO_NETWORKS:
        raise UnsupportedError(
            f"The network {name} is not covered.",
            f"{covered} For other ONNX models, use `camshaft build` and `camshaft run`.",
        )
    meant = similar(name, list(TAO_NETWORKS))
    raise OptionError(
        f"There is no network named {name!r}.",
        f"Did you mean {meant[0]}?" if meant else f"{covered} Name the network before the action.",
    )
