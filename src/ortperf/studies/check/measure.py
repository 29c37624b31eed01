"""A suite of benchmarks, each held to its budgets and, if asked, to its own version at a git revision."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

from msgspec.structs import replace

from ortperf.engine.host import describe_machine
from ortperf.engine.watcher import Watcher
from ortperf.errors import ModelError, OrtperfError, ResultFileError, RuntimeFailure, ScratchError, UsageError, cause_of
from ortperf.model import hub
from ortperf.planning.context import Context
from ortperf.schema import parsing
from ortperf.schema.aliases import PathLike
from ortperf.schema.budgets import Objective
from ortperf.schema.keywords import CheckKeywords
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.metrics import Metric
from ortperf.schema.options import QualityOptions
from ortperf.schema.plan import BACK_TO_BACK, MEASURED, OLD_VERSION, Case, ModelFile, OldVersionState, Plan
from ortperf.studies.call import MeasureStudy, run_study
from ortperf.studies.catalog import CHECK, LOAD
from ortperf.studies.check.old_versions import OldVersion, OldVersions
from ortperf.studies.check.repairs import broken_pairs, without_old_versions
from ortperf.studies.check.suite import Benchmark, default_file, read_suite
from ortperf.studies.check.versions import digests, measure_versions
from ortperf.studies.result import Interrupted, MeasurementError, Result

_LIMITS = frozenset({"fail_above", "max_loss"})  # The options of the command that need an old version.
_OPEN_LOOP_KEYS = ("rate", "arrivals", "slo")


def check(file: PathLike | None = None, *, watcher: Watcher | None = None, **options: Unpack[CheckKeywords]) -> Result:
    """Runs the suite in ortperf.toml: `check(against="main").check()`.

    A benchmark that fails does not stop the others, and raises nothing: `exit_code` and `check()` tell.
    """
    try:
        return run_study(CHECK, [file or default_file()], options, watcher)
    except MeasurementError as failure:
        return failure.result


def _unmeasured(benchmark: Benchmark, error: str | None = None) -> Measurement:
    """Stands for a benchmark that failed or, without an error, for one that was not begun."""
    model = ModelFile(source=benchmark.model, path=benchmark.model, sha256="", size_bytes=0)
    failure = Replicate(case=0, round=0, machine=describe_machine(), model_sha256="", error=error)
    plan = Plan(cases=[Case(label="", model=model)], groups=[[0]])
    return Measurement(plan=plan, replicates=[failure] if error else [])


def _label(benchmark: Benchmark, case: Case) -> str:
    if case.role == BACK_TO_BACK:  # Its own label has its settings.
        return f"{benchmark.name} {case.label}"
    words = [benchmark.name, *(f"{key}={parsing.word(value)}" for key, value in case.settings.items())]
    if benchmark.declaration is LOAD and case.model.sha256 and not case.traffic.rate:
        words.append("(closed loop)")
    if case.role == OLD_VERSION:
        words.append(case.standing)
    return " ".join(words)


def _answer_of_search(result: Result, objective: Objective) -> Measurement:
    """Keeps the highest rate that was shown to meet the objective. Failing that, the lowest is held to it."""
    best = result.summary.best
    back_to_back = len(result.plan.cases) - 1
    measurement = result.only_cases([best or 0, back_to_back])
    case = measurement.plan.cases[0]
    case.settings = {}  # The rate differs from day to day, and the label must not.
    if best is None:
        case.budgets = [*case.budgets, objective.as_budget()]
        note = f"No rate tried was shown to meet {objective}. The lowest was {case.traffic.rate:g} a second."
    else:
        note = f"The highest rate shown to meet {objective} is {case.traffic.rate:g} a second."
    measurement.plan.study.notes.append(note)
    return measurement


def _held_to_objective(benchmark: Benchmark, result: Result) -> Measurement:
    """By itself a load test only reports on its `slo`. In a suite that is a limit."""
    objective = result.plan.study.objective
    at_rates = [case for case in result.plan.cases if case.traffic.rate]
    if objective is None or not at_rates:
        return result
    if benchmark.searches_rate:
        return _answer_of_search(result, objective)
    for case in at_rates:
        case.budgets = [*case.budgets, objective.as_budget()]
    return result


class _NoComparison(NamedTuple):
    """Why a benchmark's model is measured by itself."""

    state: OldVersionState
    standing: str  # It follows the words "its model".


def _with_budgets(benchmark: Benchmark, is_kept: Callable[[Metric], bool]) -> dict[str, object]:
    """Its keywords, with only the budgets on these metrics."""
    budgets = [budget.text for budget in benchmark.options.study.budgets if is_kept(budget.metric)]
    return benchmark.keywords | {"budgets": budgets or None}


def _closed_loop_keywords(benchmark: Benchmark) -> dict[str, object]:
    """Two versions cannot share one queue, so those of a load test are compared back to back, as are their answers."""
    vary = {key: values for key, values in benchmark.options.study.vary.items() if key not in _OPEN_LOOP_KEYS}
    keywords = _with_budgets(benchmark, lambda metric: metric.holder == "quality")
    return {key: value for key, value in keywords.items() if key not in _OPEN_LOOP_KEYS} | {"vary": vary or None}


class _Checker:
    def __init__(self, context: Context, old_versions: OldVersions | None) -> None:
        self._context = context
        self._old_versions = old_versions

    def _origin(self, benchmark: Benchmark) -> str:
        """Where the old version is from, in words that follow its name."""
        if benchmark.baseline:
            return f"in {Path(benchmark.baseline).name}"
        return f"at {self._context.options.study.against}"

    def _fail_above(self, benchmark: Benchmark) -> float | None:
        return self._context.options.study.fail_above if benchmark.fail_above is None else benchmark.fail_above

    def _old_sources(self, benchmark: Benchmark) -> list[str] | _NoComparison:
        """The old version of its model, and of each that `then` names."""
        further = benchmark.options.study.then
        git = self._old_versions
        if benchmark.baseline:
            if not benchmark.baseline.startswith(hub.SCHEME) and not os.path.exists(benchmark.baseline):
                return _NoComparison("unknown", f"has a baseline, {benchmark.baseline}, that does not exist")
            first = OldVersion("found", benchmark.baseline)
        elif git:
            first = git.of(benchmark)
        else:
            return _NoComparison("unknown", "has no baseline, and --against was not given")
        if first.state != "found":
            return _NoComparison(first.state, first.reason)
        sources = [first.source]
        for model in further:
            old = git.of_file(model) if git else OldVersion("new")
            if old.state == "unknown":
                return _NoComparison("unknown", f"is followed by {Path(model).name}, which {old.reason}")
            sources.append(old.source or model)
        return sources

    def _run(
        self,
        benchmark: Benchmark,
        keywords: dict[str, object],
        measure_study: MeasureStudy | None = None,
        has_old_version: bool = True,
    ) -> Result:
        """The command's own options on quality are for the benchmarks that give none."""
        context = self._context
        given = {option.field: value for option, value in context.options.given_values()}
        keywords = {key: given[key] for key in QualityOptions.__struct_fields__ if key in given} | keywords
        if not has_old_version:
            keywords.pop("max_loss", None)
        if "target" in given:
            keywords = keywords | {"target": given["target"]}
        if not context.budget.is_default:
            keywords = keywords | {"max_time": context.budget.limit_s}
        try:
            return run_study(
                benchmark.declaration, [benchmark.model], keywords, context.watcher, context.guard, measure_study
            )
        except MeasurementError as failure:
            return failure.result
        except Interrupted as interrupt:
            context.study.interrupted = True
            return interrupt.result

    def _broken(self, benchmark: Benchmark, cause: str) -> _NoComparison:
        name = f"{benchmark.name} {self._origin(benchmark)}"
        cause = re.sub(rf"{re.escape(str(self._context.scratch))}\S*[/\\]", "", cause.splitlines()[0])  # Of its copy.
        self._context.study.notes.append(f"{name} is broken, so the budgets alone decide: {cause}")
        return _NoComparison("broken", f"was broken ({self._origin(benchmark)})")

    def _compare(self, benchmark: Benchmark) -> Measurement | _NoComparison:
        new_digests = digests([benchmark.model, *benchmark.options.study.then], benchmark.declaration)
        sources = self._old_sources(benchmark)
        if isinstance(sources, _NoComparison):
            return sources
        is_from_git = not benchmark.baseline and not sources[0].startswith(hub.SCHEME)
        keywords = _closed_loop_keywords(benchmark) if benchmark.declaration is LOAD else benchmark.keywords
        try:
            if digests(sources, benchmark.declaration) == new_digests:
                since = f"since {self._context.options.study.against}"
                return _NoComparison(
                    "unchanged", "equals its baseline" if benchmark.baseline else f"is unchanged {since}"
                )
            result = self._run(
                benchmark, keywords, partial(measure_versions, benchmark, sources, self._fail_above(benchmark))
            )
        except (ScratchError, ResultFileError):
            raise
        except OrtperfError as error:  # If the new version is at fault, that shows when it is measured by itself.
            if isinstance(error, RuntimeFailure) or (isinstance(error, ModelError) and is_from_git):
                return self._broken(benchmark, str(error))
            return _NoComparison("unknown", f"has an old version that cannot be used ({str(error).rstrip('.')})")
        has_ended_early = result.plan.study.interrupted or result.plan.study.errors
        causes = {} if has_ended_early else broken_pairs(result)
        for case in result.plan.cases:
            case.check_outputs = result.plan.study.check_outputs and case.role == MEASURED
            case.standing = self._origin(benchmark) if case.role == OLD_VERSION else ""
        if not causes:
            return result
        broken = self._broken(benchmark, next(iter(causes.values())))
        is_wholly_broken = len(causes) == len(result.plan.study.pairs)
        return broken if is_wholly_broken else without_old_versions(result, list(causes), broken.standing)

    def _alone(self, benchmark: Benchmark, why: _NoComparison | None) -> Measurement:
        keywords = _with_budgets(benchmark, lambda metric: not metric.is_against_base)
        measurement = _held_to_objective(benchmark, self._run(benchmark, keywords, has_old_version=False))
        limits_answers = benchmark.options.quality.max_loss is not None or any(
            budget.metric.is_against_base for budget in benchmark.options.study.budgets
        )
        first = measurement.plan.cases[0]
        has_tolerance = measurement.plan.study.check_outputs and not first.workload.expected_file
        if why:
            first.old_version, first.standing = why
        elif benchmark.fail_above is not None or benchmark.min_cosine or has_tolerance or limits_answers:
            first.standing = "is not compared without --against or a baseline"
        return measurement

    def _under_load(self, benchmark: Benchmark) -> Measurement:
        """Its answers have been judged beside the old version's."""
        keywords = _with_budgets(benchmark, lambda metric: metric.holder != "quality")
        measurement = _held_to_objective(benchmark, self._run(benchmark, keywords, has_old_version=False))
        for case in measurement.plan.cases:
            case.quality = None
        return measurement

    def _parts(self, benchmark: Benchmark) -> Iterator[Measurement]:
        options = self._context.options.study
        if not (benchmark.baseline or options.against or _LIMITS & self._context.options.given):
            yield self._alone(benchmark, None)
            return
        compared = self._compare(benchmark)
        if isinstance(compared, _NoComparison):
            yield self._alone(benchmark, compared)
            return
        yield compared
        if benchmark.declaration is LOAD and not self._context.study.interrupted:
            yield self._under_load(benchmark)

    def measure(self, benchmark: Benchmark) -> list[Measurement]:
        study = self._context.study
        parts: list[Measurement] = []
        try:
            for part in () if study.interrupted else self._parts(benchmark):
                parts.append(part)
        except KeyboardInterrupt:
            study.interrupted = True
        except (OrtperfError, OSError) as error:
            parts.append(_unmeasured(benchmark, cause_of(error)))
        parts = parts or [_unmeasured(benchmark)]
        for part in parts:
            for case in part.plan.cases:
                if case.helps is None:
                    case.label = _label(benchmark, case)
            study.notes += [f"{benchmark.name}: {note}" for note in part.plan.study.notes]
            study.errors += [f"{benchmark.name}: {error}" for error in part.plan.study.errors]
        return parts


def _merged(context: Context, parts: list[Measurement]) -> Measurement:
    offset = 0
    for part in parts:
        context.study.pairs += [(offset + base, offset + case) for base, case in part.plan.study.pairs]
        part.plan.cases = [
            case if case.helps is None else replace(case, helps=offset + case.helps) for case in part.plan.cases
        ]
        offset += len(part.plan.cases)
    return context.merge(parts)


def measure_study(context: Context) -> Measurement:
    (source,) = context.sources
    path = Path(os.fspath(source) if isinstance(source, os.PathLike) else str(source))
    benchmarks = read_suite(path)
    options = context.options.study
    if not options.against and not any(benchmark.baseline for benchmark in benchmarks):
        for limit in sorted(_LIMITS & context.options.given):
            flag = limit.replace("_", "-")
            raise UsageError(
                f"--{flag} needs something to compare with. Give --against REF, or a baseline in the suite."
            )
    for benchmark in benchmarks:  # All of them now, since a report is written even if some never run.
        context.protect_named([benchmark.model, *filter(None, [benchmark.baseline])], benchmark.options)
    old_versions = OldVersions(path, options.against, benchmarks, context.scratch) if options.against else None
    checker = _Checker(context, old_versions)
    context.study.fail_above = None  # Each Case has its own.
    return _merged(context, [part for benchmark in benchmarks for part in checker.measure(benchmark)])
