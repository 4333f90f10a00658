from tests.compiler.lowering.operator_table import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text() == page(), "Run `python -m tests.compiler.lowering.operator_table`."
