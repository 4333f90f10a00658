import pytest

from camshaft.compiler.codegen.programs import definition_of
from camshaft.compiler.work import Work, work_of
from tests.compiler.depths import Case, parse


@pytest.mark.parametrize(("stride", "pixels"), [(1, 64), (2, 16)])
def test_a_convolution_counts_only_the_pixels_that_it_reads(stride, pixels):
    text = f"""g (float16[1,32,8,8] x) => (float16[1,16,H,W] y) {{
        y = Conv<strides=[{stride},{stride}]>(x, w) }}"""
    (program,) = Case(parse(text, w=(16, 32, 1, 1))).plan().programs
    elements = pixels * 32 + 16 * 32 + pixels * 16
    assert work_of(definition_of(program).kernel, {}) == Work(2 * pixels * 32 * 16, 2 * elements, "float16")
