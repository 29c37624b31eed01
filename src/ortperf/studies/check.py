"""A suite of benchmarks, each held to its budgets and, if asked, to its own version at a git revision."""

import os
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from ortperf.engine.host import describe_machine
from ortperf.engine.measure import Watcher
from ortperf.errors import OrtperfError
from ortperf.files import refuse_overwriting
from ortperf.model import hub
from ortperf.model.decoder_files import locate_decoder
from ortperf.model.load import locate_model, read_model
from ortperf.model.revision import Revision
from ortperf.schema import parsing
from ortperf.schema.keywords import CheckKeywords, PathLike
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.options import Objective
from ortperf.schema.plan import Case, ModelFile, Plan
from ortperf.studies.call import run_study
from ortperf.studies.catalog import CHECK, COMPARE, GENERATE, LOAD, RUN, Declaration
from ortperf.studies.context import Context
from ortperf.studies.result import Interrupted, MeasurementError, Result
from ortperf.studies.suite import Benchmark, default_file, read_suite

_UNPAIRED_KEYS = ("then", "processes", "vary", "compile_to")  # A comparison of two versions cannot have these.


def check(file: PathLike | None = None, *, watcher: Watcher | None = None, **options: Unpack[CheckKeywords]) -> Result:
    """Runs the suite in ortperf.toml: `check(against="main").check()`.

    A benchmark that fails does not stop the others, and raises nothing: `exit_code` and `check()` tell.
    """
    try:
        return run_study(CHECK, [file or default_file()], options, watcher)
    except MeasurementError as failure:
        return failure.result


def _failure(benchmark: Benchmark, error: OrtperfError) -> Measurement:
    model = ModelFile(source=benchmark.model, path=benchmark.model, sha256="", size_bytes=0)
    replicate = Replicate(case=0, round=0, machine=describe_machine(), model_sha256="", error=str(error))
    return Measurement(plan=Plan(cases=[Case(label="", model=model)], groups=[[0]]), replicates=[replicate])


def _digests(source: str, declaration: Declaration) -> list[list[str]]:
    if declaration is GENERATE:
        folder, names = locate_decoder(source)
        paths = [folder / name for name in names if name]
    else:
        paths = [locate_model(source)]
    files = [read_model(path, path).file for path in paths]
    return [[file.sha256, *file.external_sha256] for file in files]


def _label(benchmark: Benchmark, case: Case) -> str:
    if case.role == "back-to-back":  # Its own label has its settings.
        return f"{benchmark.name} {case.label}"
    words = [benchmark.name, *(f"{key}={parsing.word(value)}" for key, value in case.settings.items())]
    if case.role == "old-version":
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


class _Checker:
    def __init__(self, context: Context, revision: Revision | None) -> None:
        self._context = context
        self._revision = revision

    def _old_version(self, benchmark: Benchmark, revision: Revision) -> tuple[Path | None, str]:
        """The model to compare with or, if there is none, why."""
        model = Path(benchmark.model)
        if benchmark.declaration is LOAD or benchmark.keywords.keys() & set(_UNPAIRED_KEYS):
            return None, "cannot be compared in pairs"
        if benchmark.model.startswith(hub.SCHEME) or not revision.holds_path(model):
            return None, "is not in the repository"
        new_digests = _digests(benchmark.model, benchmark.declaration)
        copy = self._context.preparer.new_path("revision")
        old = revision.copy_of(model, copy, with_partners=benchmark.declaration is GENERATE)
        if old is None:
            return None, f"is new since {revision.name}"
        if _digests(str(old), benchmark.declaration) == new_digests:
            return None, f"is unchanged since {revision.name}"
        return old, ""

    def _run(self, declaration: Declaration, models: list[object], keywords: dict[str, object]) -> Result:
        context = self._context
        context.watcher.started_s = None  # Each benchmark has a time limit of its own.
        if "max_time" in context.options.given:
            keywords = keywords | {"max_time": context.options.stopping.max_time}
        try:
            return run_study(declaration, models, keywords, context.watcher, context.output_files)
        except MeasurementError as failure:
            return failure.result
        except Interrupted as interrupt:
            context.study.interrupted = True
            return interrupt.result

    def _measure(self, benchmark: Benchmark) -> Measurement:
        old, standing = self._old_version(benchmark, self._revision) if self._revision else (None, "")
        if old is None or self._revision is None:
            result = self._run(benchmark.declaration, [benchmark.model], benchmark.keywords)
            measurement = _held_to_objective(benchmark, result)
            measurement.plan.cases[0].standing = standing
            return measurement
        limit = benchmark.fail_above or self._context.options.study.fail_above
        declaration = COMPARE if benchmark.declaration is RUN else benchmark.declaration
        result = self._run(declaration, [old, benchmark.model], benchmark.keywords | {"fail_above": limit})
        base, new = result.plan.cases
        base = replace(base.with_role("old-version"), standing=f"at {self._revision.name}")
        result.plan.cases = [base, replace(new, fail_above=limit)]
        return result

    def measure(self, benchmark: Benchmark) -> Measurement:
        try:
            measurement = self._measure(benchmark)
        except OrtperfError as error:
            measurement = _failure(benchmark, error)
        for case in measurement.plan.cases:
            case.check_outputs = measurement.plan.study.check_outputs
            if case.helps is None:
                case.label = _label(benchmark, case)
        self._context.study.notes += [f"{benchmark.name}: {note}" for note in measurement.plan.study.notes]
        return measurement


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
    refuse_overwriting(context.output_files, [str(path)])
    against = context.options.study.against
    checker = _Checker(context, Revision(path.parent, against) if against else None)
    context.study.fail_above = None  # Each Case has its own.
    parts = []
    for benchmark in benchmarks:
        if not context.study.interrupted:
            parts.append(checker.measure(benchmark))
    return _merged(context, parts)
