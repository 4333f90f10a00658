import pytest

from camshaft.core.errors import OptionError
from camshaft.precision.overrides import match_overrides
from tests.compiler.depths import parse
from tests.precision.networks import TOKENS, build, error, named_by_result, precisions, residual

NAMES = ["/head/fc:0", "/head/norm", "/body/conv[1]", "/body/conv[2]"]


def matched(overrides):
    return match_overrides(overrides, NAMES, [*NAMES, "/body/bn"])


def test_both_forms_and_names_with_colons_and_brackets():
    expected = {"/head/fc:0": "fp32", "/body/conv[1]": "bf16"}
    assert (
        matched(["/head/fc:0:FP32", "/body/conv[1]: bf16", "/head/norm:int32"])
        == matched(expected)
        == expected
    )


def test_the_most_exact_pattern_wins_in_any_order():
    overrides = ["/head/norm:fp32", "/head/*:bf16", "*:fp16"]
    expected = dict(zip(NAMES, ["bf16", "fp32", "fp16", "fp16"], strict=True))
    assert matched(overrides) == matched(overrides[::-1]) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["/head/nrom:fp32"], r"(?s)No layer matches '/head/nrom'.*Did you mean '/head/norm'"),
        (["conv:fp32"], r"Did you mean '/body/conv\[1\]' or"),
        (["/head/norm"], "names no layer"),
        (["/head/norm:half"], "fp32, fp16, bf16, int8, fp8"),
        (["*:fp16", "*:fp32"], "two precisions"),
        ("*:fp16", "neither a mapping nor a list"),
    ],
)
def test_mistakes(overrides, message):
    with pytest.raises(OptionError, match=message):
        matched(overrides)


def test_a_folded_layer_is_no_mistake(caplog):
    assert matched(["/body/bn:fp32"]) == {}
    assert "folded into other layers" in caplog.text


@pytest.mark.parametrize(
    ("precision", "overrides", "expected"),
    [
        ("int8", {"a": "fp32", "c": "bf16", "y": "fp16"}, ["fp32", "int8", "bf16", "fp16"]),
        ("fp16", ["b:int8", "c:fp32"], ["fp16", "int8", "fp32", "fp16"]),
        ("fp32", ["?:fp16", "b:fp8"], ["fp16", "fp8", "fp16", "fp16"]),
        ("bf16", ["a:fp16"], ["fp16", "bf16", "bf16", "bf16"]),
    ],
)
def test_layers_get_what_they_are_given(precision, overrides, expected):
    engine = build(precision=precision, layers_precision=overrides)
    assert [precisions(engine)[name] for name in "abcy"] == expected
    assert max(error(engine, residual(), device) for device in ("cpu", "emulator")) < 0.05


def test_the_two_eight_bit_types_do_not_mix():
    with pytest.raises(OptionError, match="cannot mix"):
        build(layers_precision=["a:fp8"])


def test_a_model_that_is_written_in_fp16_obeys_too():
    text = "g (float16[N,6,32] x) => (float16[N,6,32] y) { a = MatMul(x, w)  y = MatMul(a, w) }"
    model, options = named_by_result(parse(text, w=(32, 32))), {"shapes": TOKENS, "calibration": None}
    assert precisions(build(model, "fp16", layers_precision=["a:fp32"], **options)) == {
        "a": "fp32",
        "y": "fp16",
    }
    assert precisions(build(model, "bf16", **options)) == {"a": "bf16", "y": "bf16"}


def test_a_precision_that_a_layer_cannot_have_is_named(caplog):
    text = "g (float[N,32] x) => (float[N,32] y) { a = Gemm(x, w, b)  y = Gemm<alpha=2.0>(a, w) }"
    model = named_by_result(parse(text, w=(32, 32), b=(1, 32)))
    engine = build(model, "fp16", {"x": [(2, 32)] * 3}, layers_precision=["*:int8"])
    assert precisions(engine)["a"] == "int8"
    assert "1 layers cannot have the precision" in caplog.text and "'y' is fp" in caplog.text
