"""What the studies share that compare their Cases wherever those get the same inputs."""

from ortperf.errors import UsageError
from ortperf.planning.cases import alike_groups
from ortperf.planning.context import Context
from ortperf.planning.quality import with_quality
from ortperf.planning.vary import case_count
from ortperf.schema import limits
from ortperf.schema.plan import Case, Plan

_LIMIT_TO_PRECISION = 3  # A gate is mostly decided once the interval is this many times narrower than its limit.


def apply_limits(context: Context, cases: list[Case]) -> None:
    """Lets --fail-above set the precision, and holds each Case to --min-cosine."""
    options = context.options
    if options.study.fail_above and "precision" not in options.given:
        options.stopping.precision = options.study.fail_above / _LIMIT_TO_PRECISION
    for case in cases:
        case.min_cosine = options.study.min_cosine


def check_case_count(context: Context) -> None:
    count = case_count(context.options, len(context.sources))
    if count > limits.COMPARED:
        raise UsageError(f"That is {count} cases, from models and --vary, and the limit is {limits.COMPARED}.")


def paired_plan(context: Context, cases: list[Case]) -> Plan:
    """Cases on the same inputs take turns, and are compared with the first of them."""
    apply_limits(context, cases)
    plan = context.plan(cases)
    plan.groups = alike_groups(cases)
    plan.study.pairs = [(base, case) for base, *others in plan.groups for case in others]
    if plan.study.fail_above is not None and not plan.study.pairs:
        raise UsageError("--fail-above needs something to compare: two models, or --vary with a session option.")
    return with_quality(context, plan)
