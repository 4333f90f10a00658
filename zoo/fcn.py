"""FCN (Long et al., 2015) on a dilated ResNet, ending in the label of each pixel."""

import torch
from torch import nn
from transformers import ResNetConfig, ResNetModel


class FullyConvolutionalNetwork(nn.Module):
    config_class = ResNetConfig

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__()
        resnet = ResNetModel(config)
        self.stem = resnet.embedder
        self.stages = nn.Sequential(*resnet.encoder.stages)
        _trade_stride_for_dilation(self.stages[2], 2)
        _trade_stride_for_dilation(self.stages[3], 4)
        width = config.hidden_sizes[-1]
        self.head = nn.Sequential(
            nn.Conv2d(width, width // 4, 3, padding=1, bias=False),
            nn.BatchNorm2d(width // 4),
            nn.ReLU(),
            nn.Conv2d(width // 4, config.num_labels, 1),
        )

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        scores = self.head(self.stages(self.stem(pixel_values)))
        scores = nn.functional.interpolate(scores, size=pixel_values.shape[2:], mode="bilinear")
        return {"labels": scores.argmax(dim=1, keepdim=True)}


def _trade_stride_for_dilation(stage: nn.Module, dilation: int) -> None:
    for convolution in stage.modules():
        if isinstance(convolution, nn.Conv2d):
            if convolution.kernel_size == (3, 3):
                # The layer that had the stride still reads the previous stage's grid.
                step = dilation // convolution.stride[0]
                convolution.dilation = convolution.padding = (step, step)
            convolution.stride = (1, 1)
