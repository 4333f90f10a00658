from camshaft.runtime.schedule import Call, schedule
from tests.runtime.engines import BATCH, scale_and_add_plan


def test_each_launch_uses_the_variant_for_its_size_and_appends_its_scratch():
    plan = scale_and_add_plan()
    assert schedule(plan, {BATCH: 2}) == [Call(0, 0, 2, (0, 2, 3), (2,)), Call(1, 1, 2, (3, 1, 4, 5), (2,))]
    assert [call.blocks for call in schedule(plan, {BATCH: 17})] == [3, 17]


def test_calls_of_no_blocks_are_left_out():
    assert schedule(scale_and_add_plan(), {BATCH: 0}) == []
