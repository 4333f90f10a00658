"""The dataset of components and goldens that `optical_inspection` and `visual_changenet` share."""

from typing import Annotated, Any, Literal

from camshaft.core.errors import OptionError
from camshaft.vision import recipe
from camshaft.vision.tasks.inspection.components import Components
from camshaft.vision.tasks.inspection.inspector import Inspector
from camshaft.vision.tasks.inspection.task import Inspection
from camshaft.workflow.section import Count, Location, Section
from camshaft.workflow.spec import BatchSize

RECIPE = {"resize": "stretch", "interpolation": "cv_linear_float", **recipe.IMAGENET}
RANDOM_AUGMENTATIONS = (
    "random_flip random_rotate random_color with_scale_random_crop with_random_blur with_random_crop"
)


class Table(Section):
    csv_path: Location
    images_dir: Location


class Grid(Section):
    x: Count = 2
    y: Count = 2


class Augmentation(Section):
    shared_with_training = True
    unused = f"{RANDOM_AUGMENTATIONS} augment"

    rgb_input_mean: recipe.Mean | None = None
    rgb_input_std: recipe.Std | None = None


class ComponentsDataset(Section):
    shared_with_training = True
    unused = "train_dataset validation_dataset workers fpratio_sampling num_golden quant_calibration_dataset"

    test_dataset: Table
    infer_dataset: Table
    image_ext: str = ".jpg"
    batch_size: BatchSize | None = None
    num_classes: Count | None = None
    num_input: Count | None = None
    input_map: dict[str, int] | None = None
    concat_type: Annotated[Literal["linear", "grid"], recipe.AnyCase] = "linear"
    grid_map: Grid
    image_height: Count | None = None
    image_width: Count | None = None
    augmentation_config: Augmentation

    def inspector(self, margin: float) -> Inspector:
        return Inspector(margin=margin, grid=self._grid())

    def inspection(self, table: Table, margin: float) -> Inspection:
        inspector, suffix = self.inspector(margin), "." + self.image_ext.removeprefix(".")
        endings = [f"_{light}{suffix}" for light in self.input_map or ()] or [suffix]
        if inspector.lights > len(endings):
            raise OptionError(
                f"num_input is {inspector.lights}, but input_map names {len(self.input_map or ())} lights.",
                "Give both as they were in training.",
            )
        return Inspection(
            inspector, Components(table.csv_path, table.images_dir, endings[: inspector.lights])
        )

    def input_size(self) -> tuple[int, int] | None:
        rows, columns = self._grid()
        height, width = self.image_height, self.image_width
        return (rows * height, columns * width) if height and width else None

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        """`image` is one light's share of the input, which an engine built without the lights cannot know."""
        for key, given, found in zip(
            ("image_height", "image_width"), (self.image_height, self.image_width), image[1:], strict=True
        ):
            if given not in (None, found):
                rows, columns = self._grid()
                raise OptionError(
                    f"{key} is {given}, but with the lights in {rows} rows and {columns} columns, "
                    f"the model takes {found}.",
                    "Give image_height, image_width, input_map and concat_type as they were in training.",
                )
        values = self.augmentation_config
        given_keys = {"crop": image[1:], "mean": values.rgb_input_mean, "std": values.rgb_input_std}
        return {key: value for key, value in given_keys.items() if value is not None}

    def _grid(self) -> tuple[int, int]:
        """As in training, `x` counts columns, and an odd number of lights is stacked whatever the type."""
        lights = self.num_input or len(self.input_map or ()) or 1
        if self.concat_type == "linear" or lights % 2:
            return lights, 1
        rows, columns = self.grid_map.y, self.grid_map.x
        if rows * columns != lights:
            raise OptionError(
                f"grid_map has {rows * columns} places, for {lights} lights.",
                "Give grid_map, num_input and input_map as they were in training.",
            )
        return rows, columns
