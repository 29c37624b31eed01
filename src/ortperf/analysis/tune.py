"""Whether a tuning's challenger really beat the default."""

from ortperf.analysis.load import meets
from ortperf.analysis.ratios import SAME_WITHIN
from ortperf.analysis.samples import timed
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary


def choose_best(measurement: Measurement, summary: Summary) -> None:
    """Only the confirmation counts: the best of many noisy trials always looks better than it is."""
    objective, by_case = measurement.plan.study.objective, measurement.by_case()
    for found in summary.comparisons:
        sides = [index for index in (found.base, found.case) if summary.cases[index].status == "ok"]
        for index in sides if objective else ():
            assert objective
            summary.cases[index].meets_slo = meets(timed(by_case[index]), objective)
        usable = [
            index
            for index in sides
            if summary.cases[index].meets_slo is not False
            and (index == found.base or summary.cases[index].outputs != "differ")
        ]
        better = found.ratio and found.ratio.high and found.ratio.high < 1 - SAME_WITHIN
        summary.best = (usable[-1] if better else usable[0]) if usable else None
