"""How far a Case's outputs are from its base's, over all the outputs and the data sets that were checked."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from ortperf.analysis.outputs.differences import describe
from ortperf.analysis.rounds import finished_rounds, has_checked_all, inspected, set_name
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison, ErrorPlace
from ortperf.schema.measurement import Difference, Replicate
from ortperf.schema.plan import Plan
from ortperf.units import in_words

_NAMES_LISTED = 4

SetName = Callable[[int], str]


def _add_extremes(found: Comparison, differences: dict[str, Difference], name_of: SetName) -> None:
    """`differences` has those of the outputs that held elements."""

    def note_place(field: str, output: str, data_set: int | None) -> None:
        found.error_places[field] = ErrorPlace(output=output, data_set=name_of(data_set or 0))

    if not any(difference.max_abs is None and difference.differing for difference in differences.values()):
        output = max(differences, key=lambda name: differences[name].max_abs or 0)
        found.max_abs_error = differences[output].max_abs or 0
        note_place("max_abs_error", output, differences[output].max_abs_set)

        output = max(differences, key=lambda name: differences[name].max_rel or 0)
        found.max_rel_error = differences[output].max_rel or 0
        note_place("max_rel_error", output, differences[output].max_rel_set)

        scaled_errors = [one.max_scaled for one in differences.values() if one.max_scaled is not None]
        found.max_scaled_error = max(scaled_errors, default=None)

    if cosines := {name: one.cosine for name, one in differences.items() if one.cosine is not None}:
        output = min(cosines, key=cosines.__getitem__)
        found.cosine = cosines[output]
        note_place("cosine", output, differences[output].cosine_set)

    if scales := {name: one.scale for name, one in differences.items() if one.scale is not None}:
        output = max(scales, key=lambda name: abs(math.log(scales[name])))
        found.scale = scales[output]
        note_place("scale", output, differences[output].scale_set)


def place_text(output: str, data_set: str) -> str:
    return f"'{output}' of {data_set}" if data_set else f"'{output}'"


def _mismatches(differences: dict[str, Difference], name_of: SetName) -> Iterator[str]:
    """The differences that no number expresses, the worst first."""
    for name, difference in differences.items():
        if difference.non_finite_set is not None:
            yield f"NaN or infinity in {place_text(name, name_of(difference.non_finite_set))}"
    for name, difference in differences.items():
        if difference.mismatch:
            yield f"'{name}' {difference.mismatch}"
        elif difference.max_abs is None and difference.differing:
            what = "another text" if difference.is_text else "a change to or from NaN or infinity"
            yield f"{what} in {place_text(name, name_of(difference.data_set))}"


def _add_errors(found: Comparison, differences: dict[str, Difference], name_of: SetName) -> None:
    if compared := {name: difference for name, difference in differences.items() if difference.elements}:
        _add_extremes(found, compared, name_of)
    others = {name: one for name, one in differences.items() if one.mismatch or not one.is_text}
    found.output_mismatch = next(_mismatches(others, name_of), None)
    if not found.output_mismatch:
        found.output_mismatch = next(_mismatches(differences, name_of), None)
        found.mismatch_is_text = found.output_mismatch is not None
    found.is_rounding = bool(differences) and all(difference.is_rounding for difference in differences.values())
    errors = [one.squared_error / one.squared_size for one in differences.values() if one.squared_size]
    found.rms_error = math.sqrt(max(errors)) if errors else None
    found.gives_non_finite = any(difference.sets_non_finite for difference in differences.values())

    scored = [difference for difference in differences.values() if difference.score_rows]
    if scored:
        worst = min(scored, key=lambda scores: scores.same_top_class / scores.score_rows)
        found.top1_agreement = worst.same_top_class / worst.score_rows
        found.top1_rows = worst.score_rows


def cosine_shortfall(found: Comparison, min_cosine: float) -> str | None:
    """How the outputs miss a limit on their cosine, if they do.

    A cosine does not see the scale. That may be off by as much as a vector of that cosine is from its reference.
    """

    def place(field: str) -> str:
        return place_text(found.error_places[field].output, found.error_places[field].data_set)

    if found.output_mismatch:
        return found.output_mismatch
    if found.cosine is not None and found.cosine < min_cosine:
        return f"a cosine of {found.cosine:.6g} in {place('cosine')}"
    allowed_scale = 1 + math.sqrt(2 * (1 - min_cosine))
    if found.scale is not None and not 1 / allowed_scale <= found.scale <= allowed_scale:
        return f"{found.scale:.3g} times the scale in {place('scale')}"
    return None


def _quoted(names: list[str]) -> str:
    return in_words([f"'{name}'" for name in names[:_NAMES_LISTED]])


def _why_unchecked(label: str, base: Replicate, case: Replicate) -> str | None:
    if error := base.check_error or case.check_error:
        return f"The check failed: {error.splitlines()[0]}"
    if random_outputs := [check.name for check in base.outputs if check.random]:
        return (
            f"{label} is random inside: {_quoted(random_outputs)} differs between its own runs. "
            "Export it without its random nodes, or with the noise as an input."
        )
    if blank_outputs := [check.name for check in base.outputs if check.elements == check.non_finite]:
        return (
            f"In {label}, {_quoted(blank_outputs)} is empty, or only NaN and infinity, on every data set. "
            "Give data on which it has values, with --inputs."
        )
    return None


def compared_differences(found: Comparison, case: Replicate) -> dict[str, Difference]:
    """By output. A random one is held only to being finite."""
    return {
        check.name: check.from_base
        for check in case.outputs
        if check.from_base
        and (check.from_base.reference not in found.random_outputs or check.from_base.sets_non_finite)
    }


def _differences_beyond_limits(found: Comparison, plan: Plan, case: Replicate) -> Iterator[str]:
    planned = plan.cases[found.case]
    if plan.is_held_to_base(found.case):
        for name, difference in compared_differences(found, case).items():
            if difference.exceeded:
                data_set = set_name(plan.cases[found.base].workload, case, difference.data_set)
                yield describe(name, difference, "the first case's", planned, data_set)
    if found.gives_non_finite and plan.has_gate(found.case):
        yield f"It gives {found.output_mismatch}, where the first case's values are finite."
    elif planned.min_cosine and (shortfall := cosine_shortfall(found, planned.min_cosine)):
        yield f"It misses the cosine of {planned.min_cosine:g} with the first case: {shortfall}."


def with_output_states(
    plan: Plan, replicates: list[list[Replicate]], cases: list[CaseSummary], comparisons: list[Comparison]
) -> list[CaseSummary]:
    """The Cases, held to their bases. Outputs match only if all of them were compared, on every data set."""
    judged = list(cases)
    for found in comparisons:
        have_run = cases[found.base].status == cases[found.case].status == "ok"
        if not (have_run and found.paired and plan.cases[found.case].has_data_of(plan.cases[found.base])):
            continue
        case = judged[found.case]
        checked = inspected(finished_rounds(replicates[found.case]))
        if differences := [*case.differences, *_differences_beyond_limits(found, plan, checked)]:
            judged[found.case] = replace(case, differences=differences, outputs="differ")
        elif plan.is_held_to_base(found.case) or plan.cases[found.case].min_cosine:
            is_covered = found.checked_all or plan.cases[found.case].is_sample_enough(found.sets_checked)
            matches = is_covered and not found.unchecked
            judged[found.case] = replace(case, outputs="match" if matches else "unchecked")
            if matches and judged[found.base].outputs == "unchecked":
                judged[found.base] = replace(judged[found.base], outputs="match")
    return judged


def add_output_errors(found: Comparison, plan: Plan, base: Replicate, case: Replicate) -> None:
    """`base` and `case` are the Replicates that hold what the output pass found."""
    planned_base = plan.cases[found.base]
    planned_case = plan.cases[found.case]
    if not planned_case.has_data_of(planned_base):
        found.unchecked = f"Its inputs are not those of {planned_base.label}. Give both the same data."
        return
    if base.sets_checked is not None and case.sets_checked is not None:
        found.sets_checked = min(base.sets_checked, case.sets_checked)
    found.checked_all = all(has_checked_all(planned_base.workload, side) for side in (base, case))
    found.unchecked = _why_unchecked(planned_base.label, base, case)
    found.random_outputs = [check.name for check in base.outputs if check.random]
    _add_errors(found, compared_differences(found, case), partial(set_name, planned_base.workload, case))


def add_errors_seen_apart(found: Comparison, plan: Plan, base: Replicate, case: Replicate) -> None:
    """For Cases whose outputs were never side by side. Only what each held is known."""
    found.unchecked = "The two were not measured together."
    is_base_finite = bool(base.outputs) and not any(check.non_finite for check in base.outputs)
    spoilt = [check.name for check in case.outputs if check.non_finite]
    if spoilt and is_base_finite and plan.cases[found.case].has_data_of(plan.cases[found.base]):
        found.gives_non_finite = True
        found.output_mismatch = f"NaN or infinity in {_quoted(spoilt)}"
