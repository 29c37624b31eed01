"""The search over a quantiser's settings, and the split of the data, on made-up errors."""

import pytest

from ortperf.remedies.catalog import REMEDIES, chain_of, label_of
from ortperf.schema.plan import Workload
from ortperf.studies.optimize.search import MOST_STEPS, Layer, Search, Standing
from ortperf.studies.optimize.split import shortage, split_sets

# The large layer adds the most error, and the small one the most for its time.
LAYERS = [Layer("large", 0.4, 10), Layer("small", 0.3, 1), *(Layer(f"other{n}", 0.3 / 20, 2) for n in range(20))]


def search(limit, best_alpha=0.8, layers=LAYERS, refinements=REMEDIES):
    def judge(chain):
        alphas = [step.alpha for step in chain if step.alpha]
        in_float = {name for step in chain for name in step.float_layers}
        error = 0.5 + abs(alphas[0] - best_alpha) if alphas else 1
        error *= sum(layer.error for layer in layers if layer.name not in in_float)
        return Standing(error / limit, error)

    return Search(chain_of("int8-dynamic"), set(refinements) - {"int8-embedding"}, judge, lambda chain: layers)


def test_a_plain_copy_that_holds_needs_one_step():
    found = search(limit=2)
    assert (found.next_candidates(), len(found.standings)) == ([chain_of("int8-dynamic")], 1)


@pytest.mark.parametrize("alpha", [0.3, 0.6, 0.9])
def test_alpha_is_searched(alpha):
    assert label_of(search(0.75, alpha).next_candidates()[-1]) == f"smooth({alpha})+int8-dynamic"


def test_layers_go_back_to_float_by_their_error_for_their_time():
    assert search(limit=0.55).next_candidates()[-1][-1].float_layers == ("small",)


def test_each_later_proposal_is_safer():
    found = search(limit=2)
    errors = [found.standings[found.next_candidates()[-1]].error for _ in range(3)]
    assert errors[0] > errors[1] > errors[2]
    assert (found.next_candidates(), "missed it when they were confirmed" in found.stop_reason) == ([], True)


def test_no_proposal_is_spent_on_a_setting_that_does_hardly_better_than_one_that_missed():
    layers = [Layer(f"layer{n}", 0.05, 1) for n in range(20)]
    found = search(limit=2, layers=layers, refinements=["int8-dynamic-mixed"])
    first, second = (found.standings[found.next_candidates()[-1]].error for _ in range(2))
    assert second <= 0.7 * first


def test_a_search_that_cannot_hold_says_why_and_offers_its_nearest():
    found = search(limit=0.001)
    nearest = found.next_candidates()[-1]
    assert found.standings[nearest].error == min(standing.error for standing in found.standings.values())
    assert (len(found.standings) <= MOST_STEPS, "would gain no speed" in found.stop_reason) == (True, True)


def test_the_steps_are_bounded(monkeypatch):
    monkeypatch.setattr("ortperf.studies.optimize.search.MOST_STEPS", 4)
    found = search(limit=0.001)
    found.next_candidates()
    assert (len(found.standings), found.stop_reason) == (4, "it had used its 4 steps")


def test_only_the_named_refinements_are_used():
    assert search(limit=0.1, refinements=[]).next_candidates() == [chain_of("int8-dynamic")]


@pytest.mark.parametrize(("sets", "most"), [(3, None), (400, None), (400, 100), (5000, None)])
def test_the_three_parts_do_not_overlap(sets, most):
    split = split_sets(Workload(sets=sets), most, seed=0)
    others = {*split.calibrating, *split.choosing, *split.unused}
    assert len(others) == len(split.calibrating) + len(split.choosing) + len(split.unused)
    assert 0 < split.confirming_count == min(sets - len(others), 2000)


def test_too_little_data_says_how_much_is_needed():
    few = Workload(sets=10)
    assert "10 examples. Give at least 16 examples" in shortage(few, split_sets(few, None, 0), max_loss=0.01)
    assert "about 667 can show" in shortage(few, split_sets(few, None, 0), max_loss=0.01)
    assert shortage(few, split_sets(few, None, 0), max_loss=None) is None
