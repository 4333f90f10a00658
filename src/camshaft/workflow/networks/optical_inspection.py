"""TAO's Siamese network for circuit boards."""

import logging
from typing import Any, ClassVar

from pydantic import FiniteFloat

from camshaft.vision import recipe
from camshaft.vision.tasks.inspection.inspector import Inspector
from camshaft.vision.tasks.inspection.task import Inspection
from camshaft.workflow.names import Action
from camshaft.workflow.networks.components import RECIPE, ComponentsDataset
from camshaft.workflow.section import Section
from camshaft.workflow.spec import Spec

log = logging.getLogger(__name__)


class Model(Section):
    shared_with_training = True
    unused = "model_type model_backbone embedding_vectors imagenet_pretrained"

    margin: FiniteFloat = 2.0


class OpticalInspection(Spec):
    default_recipe: ClassVar[dict[str, Any]] = RECIPE
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = dict.fromkeys(
        (Action.EVALUATE, Action.INFERENCE), ("dataset.infer_dataset",)
    )

    model: Model
    dataset: ComponentsDataset

    def adapter(self, action: Action) -> Inspector:
        return self.dataset.inspector(self.model.margin)

    def task(self, action: Action) -> Inspection:
        table, unread = self.dataset.infer_dataset, self.dataset.test_dataset.if_given("csv_path")
        if action is Action.EVALUATE and unread not in (None, table.csv_path):
            log.warning("As in TAO Deploy, evaluate reads dataset.infer_dataset, not dataset.test_dataset.")
        return self.dataset.inspection(table, self.model.margin)

    def batch_size(self, action: Action) -> int | None:
        return super().batch_size(action) or self.dataset.batch_size

    def training_size(self) -> tuple[int, int] | None:
        return self.dataset.input_size()

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        return self.dataset.stated_recipe(image) | super().stated_recipe(image)

    def idle_sections(self) -> tuple[str, ...]:
        return ("dataset.test_dataset",)
