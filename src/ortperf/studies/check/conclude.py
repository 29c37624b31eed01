"""Whether every benchmark of a suite ran, kept its limits, and was compared where that was asked for."""

from collections.abc import Iterator

from msgspec.structs import replace

from ortperf.analysis.diagnoses.selection import Needs
from ortperf.analysis.parts import Analysis, analyse
from ortperf.analysis.summary import summarise, usual_checks
from ortperf.schema.checks import Check
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary


def _uncompared(analysis: Analysis) -> Iterator[Check]:
    """--against and a baseline ask for a comparison, even without a limit."""

    def undecided(index: int, measured: str, cause: str) -> Check:
        message = f"{analysis.cases[index].label} cannot be compared, since {cause}"
        return Check(
            kind="speed", outcome="undecided", case=index, asked="the model", measured=measured, message=message
        )

    for index, case in enumerate(analysis.plan.cases):
        comparison = analysis.comparison_of(index)
        if case.old_version == "unknown":
            advice = "Give the path of its old version in the key 'baseline'."
            yield undecided(index, case.standing, f"its model {case.standing}. {advice}")
        elif comparison and comparison.different_work and analysis.plan.limit_of(index) is None:
            advice = "Give both versions the same inputs, with the keys 'inputs', 'dims' or 'shapes'."
            yield undecided(index, "other inputs", f"its inputs changed: {comparison.different_work}. {advice}")


def conclude(measurement: Measurement) -> Summary:
    analysis = analyse(measurement, Needs(precise_medians=False))  # It only answers whether limits are met.
    cases = [replace(case, benchmark=case.label) for case in analysis.cases]
    all_ran = Check(kind="runs", outcome="pass", asked="every benchmark runs", message="every benchmark ran.")
    return summarise(analysis._replace(cases=cases), [*usual_checks(analysis), *_uncompared(analysis), all_ran])
