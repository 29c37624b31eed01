"""What a profile shows besides its shares: how two of them differ."""

from msgspec.structs import replace

from ortperf.analysis.diagnoses.selection import Needs
from ortperf.analysis.parts import analyse
from ortperf.analysis.summary import summarise, usual_checks
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison, TimeChange
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary

# Its rounds are few and short on purpose, and its answer is in the shares.
_NEEDS = Needs(precise_medians=False, steady_rounds=False, settled_ratios=False)
_NOTABLE_CHANGE_SHARE = 0.02  # A smaller change is lost in the profiler's noise.


def _time_changes(base_times_s: dict[str, float], case_times_s: dict[str, float]) -> list[TimeChange]:
    """The largest change is first."""
    sides = {name: (base_times_s.get(name, 0.0), case_times_s.get(name, 0.0)) for name in base_times_s | case_times_s}
    notable_s = _NOTABLE_CHANGE_SHARE * sum(max(times_s) for times_s in sides.values())
    changes = [
        TimeChange(
            name=name, base_s=base_s, case_s=case_s, change_s=case_s - base_s, notable=abs(case_s - base_s) > notable_s
        )
        for name, (base_s, case_s) in sides.items()
    ]
    return sorted(changes, key=lambda change: -abs(change.change_s))


def _with_changes(comparison: Comparison, base: CaseSummary, case: CaseSummary) -> Comparison:
    if not base.operators or not case.operators:
        return comparison
    operator_times = ({one.op_type: one.seconds_per_run for one in side.operators} for side in (base, case))
    module_times = ({one.name: one.seconds_per_run for one in side.modules} for side in (base, case))
    return replace(
        comparison, operator_changes=_time_changes(*operator_times), module_changes=_time_changes(*module_times)
    )


def conclude(measurement: Measurement) -> Summary:
    analysis = analyse(measurement, _NEEDS)
    cases = analysis.cases
    comparisons = [_with_changes(found, cases[found.base], cases[found.case]) for found in analysis.comparisons]
    return summarise(analysis._replace(comparisons=comparisons), usual_checks(analysis))
