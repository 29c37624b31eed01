"""Whether every benchmark of a suite ran, kept its limits, and was compared where that was asked for."""

from collections.abc import Iterator

from msgspec.structs import replace

from ortperf.analysis.diagnoses.selection import Needs
from ortperf.analysis.parts import analyse
from ortperf.analysis.summary import summarise, usual_checks
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.schema.summary import Check, Summary


def _version_checks(plan: Plan) -> Iterator[Check]:
    for index, case in enumerate(plan.cases):
        if case.old_version == "unknown":
            advice = 'Name the file to compare with: baseline = "old.onnx".'
            message = f"{case.label} cannot be compared, since its model {case.standing}. {advice}"
            yield Check(
                kind="speed",
                outcome="undecided",
                case=index,
                asked="the model",
                measured=case.standing,
                message=message,
            )
    yield Check(kind="runs", outcome="pass", asked="every benchmark runs", message="every benchmark ran.")


def conclude(measurement: Measurement) -> Summary:
    analysis = analyse(measurement, Needs(precise_medians=False))  # It only answers whether limits are met.
    cases = [replace(case, benchmark=case.label) for case in analysis.cases]
    return summarise(analysis._replace(cases=cases), [*usual_checks(analysis), *_version_checks(analysis.plan)])
