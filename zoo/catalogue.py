"""Every model, at its published size and as a tiny version with the same operators."""

from dataclasses import replace
from typing import Any

from camshaft.core.errors import OptionError
from zoo.distance import as_labels, as_sets
from zoo.entry import Entry
from zoo.inputs import Input, caption, image, padding_mask, task_prompt, tokens

Config = dict[str, Any]


def _sizes(full: Entry, tiny_inputs: tuple[Input, ...], **tiny_config: Any) -> tuple[Entry, Entry]:
    return full, replace(full, inputs=tiny_inputs, config={**full.config, **tiny_config})


def _classifier(architecture: str, config: Config, **tiny_config: Any) -> tuple[Entry, Entry]:
    full = Entry(architecture, {"num_labels": 1000, **config}, (image(224, 224),), ("logits",))
    return _sizes(full, (image(32, 32),), num_labels=10, **tiny_config)


def _backbone(model_type: str, stages: list[int], **config: Any) -> Config:
    return {"model_type": model_type, "out_indices": stages, **config}


def _text(length: int, vocabulary: int) -> tuple[Input, ...]:
    return tokens("input_ids", length, vocabulary), padding_mask(length), tokens("token_type_ids", length, 2)


_DETECTIONS = ("logits", "pred_boxes")
_MASKS = ("class_queries_logits", "masks_queries_logits")

_TINY_PYRAMID_IMAGE = image(80, 96)
"""Its coarsest level is 2x2. At one row, the TorchScript exporter's `linspace` would divide 0 by 0."""

_TINY_RESNET: Config = {"embedding_size": 8, "hidden_sizes": [16, 32, 32, 64], "depths": [1, 2, 1, 1]}
_TINY_SWIN: Config = {"embed_dim": 8, "depths": [2, 1, 1, 1], "num_heads": [1, 1, 2, 2], "window_size": 2}
_TINY_TRANSFORMER: Config = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
_TINY_DETECTOR: Config = {
    "num_labels": 5,
    "num_queries": 10,
    "d_model": 64,
    "encoder_layers": 1,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_layers": 2,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 32,
}
_TINY_MASKER: Config = {
    "backbone_config": _backbone("swin", [1, 2, 3, 4], **_TINY_SWIN),
    "num_labels": 5,
    "num_queries": 10,
    "hidden_dim": 32,
    "num_attention_heads": 2,
    "encoder_layers": 1,
    "encoder_feedforward_dim": 32,
    "decoder_layers": 3,
    "dim_feedforward": 32,
}

_MODELS = {
    "resnet18": _classifier(
        "ResNetForImageClassification",
        {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512], "depths": [2, 2, 2, 2]},
        embedding_size=8,
        hidden_sizes=[8, 16, 16, 32],
        depths=[1, 2, 1, 1],
    ),
    "resnet50": _classifier("ResNetForImageClassification", {}, **_TINY_RESNET),
    "mobilenet_v2": _classifier(
        "MobileNetV2ForImageClassification",
        {"tf_padding": False},
        depth_multiplier=0.125,
        expand_ratio=2.0,
        finegrained_output=False,
        output_stride=16,
    ),
    "efficientnet_b0": _classifier(
        "EfficientNetForImageClassification",
        {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280},
        width_coefficient=0.25,
        hidden_dim=320,
        in_channels=[32, 16, 24],
        out_channels=[16, 24, 64],
        kernel_sizes=[3, 3, 5],
        strides=[1, 2, 2],
        num_block_repeats=[1, 2, 2],
        expand_ratios=[1, 6, 6],
    ),
    "convnext_t": _classifier(
        "ConvNextForImageClassification", {}, num_stages=2, hidden_sizes=[16, 32], depths=[1, 2]
    ),
    "vit_b16": _classifier("ViTForImageClassification", {}, image_size=32, patch_size=8, **_TINY_TRANSFORMER),
    "swin_t": _classifier(
        "SwinForImageClassification",
        {},
        image_size=32,
        embed_dim=16,
        depths=[2, 2],
        num_heads=[1, 2],
        window_size=4,
    ),
    "bert_base": _sizes(
        Entry("BertModel", {}, _text(128, 30522), ("last_hidden_state", "pooler_output")),
        _text(12, 100),
        vocab_size=100,
        max_position_embeddings=16,
        **_TINY_TRANSFORMER,
    ),
    "detr_r50": _sizes(
        Entry(
            "DetrForObjectDetection",
            {"num_labels": 91, "backbone_config": _backbone("resnet", [4])},
            (image(800, 800),),
            _DETECTIONS,
        ),
        (image(64, 96),),
        backbone_config=_backbone("resnet", [4], **_TINY_RESNET),
        **_TINY_DETECTOR,
    ),
    "deformable_detr_r50": _sizes(
        Entry(
            "DeformableDetrForObjectDetection",
            {"num_labels": 91, "backbone_config": _backbone("resnet", [2, 3, 4])},
            (image(800, 800),),
            _DETECTIONS,
        ),
        (_TINY_PYRAMID_IMAGE,),
        backbone_config=_backbone("resnet", [2, 3, 4], **_TINY_RESNET),
        **_TINY_DETECTOR,
    ),
    "rtdetr_r50": _sizes(
        Entry("RTDetrForObjectDetection", {"num_labels": 80}, (image(640, 640),), _DETECTIONS, as_sets),
        (image(64, 96),),
        backbone_config=_backbone("rt_detr_resnet", [2, 3, 4], **_TINY_RESNET),
        encoder_in_channels=[32, 32, 64],
        encoder_hidden_dim=16,
        decoder_in_channels=[16, 16, 16],
        **_TINY_DETECTOR,
    ),
    "grounding_dino_t": _sizes(
        Entry(
            "GroundingDinoForObjectDetection",
            {"max_text_len": 32},
            (image(800, 800), caption(32)),
            _DETECTIONS,
            as_sets,
        ),
        (_TINY_PYRAMID_IMAGE, caption(8)),
        backbone_config=_backbone("swin", [2, 3, 4], **_TINY_SWIN),
        text_config={**_TINY_TRANSFORMER, "vocab_size": 1030, "max_position_embeddings": 16},
        max_text_len=8,
        **_TINY_DETECTOR,
    ),
    "segformer_b0": _sizes(
        Entry("SegformerForSemanticSegmentation", {"num_labels": 150}, (image(512, 512),), ("logits",)),
        (image(64, 64),),
        num_labels=5,
        depths=[1, 1, 1, 1],
        hidden_sizes=[8, 16, 16, 32],
        num_attention_heads=[1, 2, 2, 2],
        decoder_hidden_size=16,
    ),
    "mask2former_t": _sizes(
        Entry(
            "Mask2FormerForUniversalSegmentation",
            {"num_labels": 80, "backbone_config": _backbone("swin", [1, 2, 3, 4])},
            (image(384, 384),),
            _MASKS,
        ),
        (image(64, 64),),
        feature_size=32,
        mask_feature_size=32,
        **_TINY_MASKER,
    ),
    "oneformer_t": _sizes(
        Entry(
            "OneFormerForUniversalSegmentation",
            {"num_labels": 150},
            (image(512, 512), task_prompt(77)),
            _MASKS,
        ),
        (image(64, 64), task_prompt(8)),
        task_seq_len=8,
        conv_dim=32,
        mask_dim=32,
        query_dec_layers=1,
        **_TINY_MASKER,
    ),
    "fcn_resnet101": _sizes(
        Entry(
            "FullyConvolutionalNetwork",
            {"num_labels": 21, "depths": [3, 4, 23, 3]},
            (image(256, 256, any_size=True),),
            ("labels",),
            as_labels,
        ),
        (image(32, 48, any_size=True),),
        num_labels=5,
        **_TINY_RESNET,
    ),
}

NAMES = tuple(_MODELS)


def find(name: str, *, tiny: bool = False) -> Entry:
    if name not in _MODELS:
        raise OptionError(f"The zoo has no model named {name!r}.", f"Choose from: {', '.join(NAMES)}.")
    full, small = _MODELS[name]
    return small if tiny else full
