"""Recipes, as --value gives them and as they fill a tensor."""

import pytest

from ortperf.errors import UsageError
from ortperf.inputs.generated.recipes import constant, make_value, parse_recipe
from ortperf.runtime.ports import Port

IDS = Port(name="ids", dtype="int64", shape=["n"])


def test_a_range_with_a_step_draws_only_its_own_values():
    values = make_value(parse_recipe("-10..25:10", IDS), IDS, [200], seed=0)
    assert set(values.tolist()) == {-10, 0, 10, 20}


@pytest.mark.parametrize("spec", ["0..9:0", "9..0:-1", "9..0:1", "0..1:0.5", "0..9:", "0..9:1:2"])
def test_a_wrong_step_is_refused(spec):
    with pytest.raises(UsageError, match="with a step"):
        parse_recipe(spec, IDS)


def test_a_step_may_not_make_a_list_that_fills_the_memory():
    with pytest.raises(UsageError, match="Take a larger step"):
        parse_recipe(f"0..{10**30}:2", IDS)


def test_an_empty_list_fills_an_empty_tensor():
    assert make_value(constant([], "the shape of a scalar"), IDS, [0], seed=0).shape == (0,)
