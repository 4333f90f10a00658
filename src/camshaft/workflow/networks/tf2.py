"""The build keys that TAO's TensorFlow 2 networks share."""

from typing import Annotated

from pydantic import Field

from camshaft.workflow.spec import Calibration, GenTrtEngine, TensorRT


class Tf2Calibration(Calibration):
    unused = "cal_data_file"


class Tf2TensorRT(TensorRT):
    max_workspace_size: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """In GiB."""
    calibration: Tf2Calibration

    @property
    def workspace_bytes(self) -> int:
        return int(self.max_workspace_size * 2**30) if self.max_workspace_size else super().workspace_bytes


class Tf2Build(GenTrtEngine):
    # TAO's own sample has these here, from before they moved into `tensorrt`.
    unused = "cal_image_dir cal_cache_file cal_data_file batches max_batch_size"

    tensorrt: Tf2TensorRT
