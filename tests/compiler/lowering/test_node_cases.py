import dataclasses
import random

import pytest

from tests.compiler.lowering.node_cases import Verdict, faults, named, node_cases, report, run


def assert_conforms(outcomes):
    passed = [outcome for outcome in outcomes if outcome.verdict is Verdict.PASSED]
    assert len(outcomes) > 1500
    assert not faults(outcomes), report(outcomes)
    assert len(passed) >= 0.95 * len(outcomes), report(outcomes)


def test_every_case_on_the_evaluator():
    assert_conforms(run(node_cases(), "evaluator"))


def test_a_sample_on_the_emulator():
    outcomes = run(random.Random(0).sample(node_cases(), 150), "emulator")
    assert not faults(outcomes), report(outcomes)
    assert sum(outcome.verdict is Verdict.PASSED for outcome in outcomes) >= 135, report(outcomes)


@pytest.mark.gpu
def test_every_case_on_a_gpu():
    outcomes = run(node_cases(), "gpu")
    print(report(outcomes))
    assert_conforms(outcomes)


@pytest.mark.parametrize("name", ["test_attention_4d_fp16", "test_attention_4d_causal_fp16"])
def test_fused_attention_is_right_to_the_last_place_of_fp16(name):
    assert named(name).judge("emulator").verdict is Verdict.PASSED


def test_only_shape_like_inputs_are_frozen():
    case = named("test_constant_pad")
    assert list(case.inputs) == ["x", "value"]
    assert [weight.name for weight in case.proto.graph.initializer] == ["pads"]


def test_a_wrong_answer_is_a_fault():
    case = named("test_add")
    spoilt = dataclasses.replace(case, expected=[case.expected[0] * 1.01])
    assert spoilt.judge("evaluator").verdict is Verdict.WRONG


def test_a_refusal_names_its_operator():
    outcome = named("test_image_decoder_decode_bmp_rgb").judge("evaluator")
    assert outcome.verdict is Verdict.REFUSED
    assert outcome.reason.startswith("ImageDecoder: ")
