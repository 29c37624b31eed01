"""How far a Case's outputs are from its base's, over all the outputs and the data sets that were checked."""

from ortperf.analysis.outputs import describe
from ortperf.schema.measurement import Difference, Replicate
from ortperf.schema.plan import Plan, Workload
from ortperf.schema.summary import Comparison, ErrorPlace, Summary

_NAMES_LISTED = 4


def _add_extremes(found: Comparison, differences: dict[str, Difference], workload: Workload) -> None:
    """`differences` has those of the outputs that held elements, all with finite errors."""

    def place(output: str, data_set: int | None) -> ErrorPlace:
        """Format 1 has one data set for all of an output's errors."""
        data_set = differences[output].data_set if data_set is None else data_set
        return ErrorPlace(output=output, data_set=workload.set_name(data_set))

    output = max(differences, key=lambda name: differences[name].max_abs or 0)
    found.max_abs_error = differences[output].max_abs or 0
    found.error_places["max_abs_error"] = place(output, differences[output].max_abs_set)

    output = max(differences, key=lambda name: differences[name].max_rel or 0)
    found.max_rel_error = differences[output].max_rel or 0
    found.error_places["max_rel_error"] = place(output, differences[output].max_rel_set)

    scaled_errors = [difference.max_scaled for difference in differences.values() if difference.max_scaled is not None]
    found.max_scaled_error = max(scaled_errors, default=None)

    cosines = {name: difference.cosine for name, difference in differences.items() if difference.cosine is not None}
    if cosines:
        output = min(cosines, key=cosines.__getitem__)
        found.cosine = cosines[output]
        found.error_places["cosine"] = place(output, differences[output].cosine_set)


def _add_errors(found: Comparison, differences: dict[str, Difference], workload: Workload) -> None:
    mismatches = [f"'{name}' {difference.mismatch}" for name, difference in differences.items() if difference.mismatch]
    compared = {name: difference for name, difference in differences.items() if difference.elements}
    if any(difference.max_abs is None and difference.differing for difference in compared.values()):
        mismatches.append("text, NaN or infinity differs")
    elif compared:
        _add_extremes(found, compared, workload)
    found.output_mismatch = next(iter(mismatches), None)
    scored = [difference for difference in differences.values() if difference.score_rows]
    if scored:
        worst = min(scored, key=lambda scores: scores.same_top_class / scores.score_rows)
        found.top1_agreement = worst.same_top_class / worst.score_rows
        found.top1_rows = worst.score_rows


def _judge_outputs(summary: Summary, found: Comparison, plan: Plan, differences: dict[str, Difference]) -> None:
    base = summary.cases[found.base]
    case = summary.cases[found.case]
    case.differences += [
        describe(name, difference, "the first case's", plan.cases[found.case])
        for name, difference in differences.items()
        if difference.exceeded
    ]
    case.outputs = "differ" if case.differences else "match"
    base.outputs = "differ" if base.differences else "match"


def add_output_errors(summary: Summary, found: Comparison, plan: Plan, base: Replicate, case: Replicate) -> None:
    """`base` and `case` are the Replicates of the round that checked the outputs."""
    planned_base = plan.cases[found.base]
    planned_case = plan.cases[found.case]
    if not planned_case.has_data_of(planned_base):
        if plan.is_held_to_base(found.case):
            summary.notes.append(
                f"The outputs of {planned_case.label} were not checked, since its inputs are not the first case's."
            )
        return
    if base.sets_checked is not None and case.sets_checked is not None:
        found.sets_checked = min(base.sets_checked, case.sets_checked)
    random_outputs = [check.name for check in base.outputs if check.random]
    if random_outputs:
        names = ", ".join(random_outputs[:_NAMES_LISTED])
        summary.notes.append(
            f"{planned_base.label} is random inside: {names} differs between its own runs, and is not compared."
        )
    differences = {
        check.name: check.from_base
        for check in case.outputs
        if check.from_base and check.from_base.reference not in random_outputs
    }
    if not differences:
        return
    _add_errors(found, differences, planned_base.workload)
    is_profile = plan.index_of("profiled") is not None  # A profile does not show the errors.
    if found.max_abs_error and planned_base.workload.generated and not is_profile:
        summary.notes.append(
            "The output errors are from generated inputs, where they say little about accuracy. "
            "Give real data with --inputs."
        )
    if plan.is_held_to_base(found.case):
        _judge_outputs(summary, found, plan, differences)
