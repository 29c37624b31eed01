"""Brings what an earlier release saved up to date. Nothing else knows of earlier formats."""

import msgspec

from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import BACK_TO_BACK, MEASURED, Plan

_UNNAMED_SETS_NOTE = (
    "This result was saved before samples named their data set, so its sets may not have been timed evenly."
)


def _add_roles(plan: Plan, stages: list[str]) -> None:
    """Format 1 has a stage in their place, which was empty for the main Cases."""
    for index, (case, stage) in enumerate(zip(plan.cases, stages, strict=True)):
        if stage == "confirmation":
            case.role = "default" if index == 0 else "challenger"
        elif plan.study.kind == "load" and not case.traffic.rate:
            case.role = BACK_TO_BACK
        else:
            case.role = stage or MEASURED


def _upgrade_format_1(measurement: Measurement, content: bytes) -> None:
    plan = measurement.plan
    _add_roles(plan, [case.get("stage", "") for case in msgspec.json.decode(content)["plan"]["cases"]])
    if any(case.workload.sets > 1 for case in plan.cases):
        plan.study.notes.append(_UNNAMED_SETS_NOTE)
    for check in (check for replicate in measurement.replicates for check in replicate.outputs):
        for difference in filter(None, (check.from_base, check.from_expected)):  # One data set had all the extremes.
            difference.max_abs_set = difference.max_rel_set = difference.cosine_set = difference.data_set


def upgrade(measurement: Measurement, content: bytes) -> None:
    """`content` is the JSON that it was read from. What is up to date stays as it is."""
    if measurement.format == 1:
        _upgrade_format_1(measurement, content)
    for replicate in measurement.replicates:  # A pause could be counted once for each process.
        replicate.round_ns = max(replicate.round_ns, 0)
        replicate.check_ns = max(replicate.check_ns, 0)
    for info in (info for case in measurement.plan.cases for info in case.workload.inputs.values()):
        if info.is_given is None:
            info.is_given = info.reason.startswith("from ") and info.reason != "from --value"
