"""Write a pretrained ResNet-18 as ONNX with a dynamic batch, straight from its weights: no PyTorch.

python examples/resnet18.py resnet18.onnx [--half-weights] [--labels labels.txt]
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

WEIGHTS = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # Any ImageNet-1k model lists the same classes; timm's config lists none.
OPSET = 17
IR_VERSION = 8


class Network:
    """ONNX nodes under construction. Each layer takes the name of its weights in the checkpoint."""

    def __init__(self, checkpoint: dict[str, np.ndarray], half_weights: bool) -> None:
        self.checkpoint = checkpoint
        self.half_weights = half_weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def add(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def weight(self, name: str) -> str:
        array = self.checkpoint[name]
        # Vectors stay FP32: they take no room, and BatchNorm's variances are too small for FP16.
        if not self.half_weights or array.ndim == 1:
            self.initializers.append(numpy_helper.from_array(array, name))
            return name
        self.initializers.append(numpy_helper.from_array(array.astype(np.float16), f"{name}.half"))
        return self.add("Cast", name, f"{name}.half", to=TensorProto.FLOAT)

    def conv_norm(self, x: str, conv: str, norm: str, stride: int) -> str:
        size = self.checkpoint[f"{conv}.weight"].shape[-1]
        x = self.add(
            "Conv", conv, x, self.weight(f"{conv}.weight"), strides=[stride] * 2, pads=[size // 2] * 4
        )
        parts = [self.weight(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var")]
        return self.add("BatchNormalization", norm, x, *parts)

    def block(self, x: str, name: str, stride: int) -> str:
        y = self.add("Relu", f"{name}.act1", self.conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = self.conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = self.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.add("Relu", f"{name}.act2", self.add("Add", f"{name}.add", y, x))


def resnet18(half_weights: bool = False) -> onnx.ModelProto:
    """`input` [batch, 3, 224, 224] to `output` [batch, 1000] logits, computed in FP32.

    `half_weights` stores the weights as FP16 behind Casts, which halves the file.
    """
    net = Network(load_file(hf_hub_download(WEIGHTS, "model.safetensors")), half_weights)
    x = net.add("Relu", "act1", net.conv_norm("input", "conv1", "bn1", 2))
    x = net.add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in (1, 2, 3, 4):
        x = net.block(x, f"layer{layer}.0", 1 if layer == 1 else 2)
        x = net.block(x, f"layer{layer}.1", 1)
    x = net.add("Flatten", "flatten", net.add("GlobalAveragePool", "pool", x))
    net.add("Gemm", "output", x, net.weight("fc.weight"), net.weight("fc.bias"), transB=1)
    graph = helper.make_graph(
        net.nodes,
        "resnet18",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", 1000])],
        net.initializers,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def imagenet_labels() -> list[str]:
    """The English name of each of the 1,000 outputs."""
    names = json.loads(Path(hf_hub_download(LABELS, "config.json")).read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a pretrained ResNet-18 as ONNX.")
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    parser.add_argument("--half-weights", action="store_true", help="store the weights as FP16")
    parser.add_argument("--labels", type=Path, help="also write the class names here, one a line")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(resnet18(arguments.half_weights), arguments.output)
    if arguments.labels:
        arguments.labels.parent.mkdir(parents=True, exist_ok=True)
        arguments.labels.write_text("".join(f"{name}\n" for name in imagenet_labels()), encoding="utf-8")


if __name__ == "__main__":
    main()
