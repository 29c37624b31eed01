"""Times the old version of a benchmark's models in turns with the new one."""

from collections.abc import Sequence

from msgspec.structs import replace

from ortperf.model.decoder_files import locate_decoder
from ortperf.model.load import Model, locate_model, read_model
from ortperf.planning.cases import case_specs, cases_on_shared_inputs
from ortperf.planning.chain import chain_and_stages
from ortperf.planning.context import Context
from ortperf.planning.explanation import with_causes_from_files
from ortperf.planning.generations import GenerationMaker, read_decoder
from ortperf.planning.guard import OutputGuard
from ortperf.planning.paired import apply_limits
from ortperf.planning.preparation import compile_case
from ortperf.planning.quality import with_quality
from ortperf.planning.streams import stream_cases
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import OLD_VERSION, Case, Plan
from ortperf.studies.catalog import GENERATE, STREAM, Declaration
from ortperf.studies.check.suite import Benchmark


def digests(sources: Sequence[str], declaration: Declaration) -> list[list[str]]:
    """Of every file of these models."""
    paths = []
    for source in sources:
        if declaration is GENERATE:
            folder, names = locate_decoder(source)
            paths += [folder / name for name in names if name]
        else:
            paths.append(locate_model(source))
    files = [read_model(path, path).file for path in paths]
    return [[file.sha256, *file.external_sha256] for file in files]


def _named_like(old: Model, new: Model) -> Model:
    """The place of a copy differs from day to day, and must not show in a label or a key."""
    return old._replace(file=replace(old.file, source=new.file.source), notes=())


def _compile(context: Context, new: Case, old: Case) -> None:
    compilation = context.options.compilation
    timeout_s = context.options.stopping.timeout
    compile_case(new, compilation, timeout_s, context.guard)
    if compilation.compile_to:
        target = str(context.preparer.new_path("compiled").with_suffix(".onnx"))
        compile_case(old, replace(compilation, compile_to=target), timeout_s, OutputGuard())
        old.model.source = new.model.source
        old.workload.notes = []


def _cases(context: Context, benchmark: Benchmark, old_sources: Sequence[str]) -> list[Case]:
    """Those of the new version, and then as many of the old. The new one comes first, so its data is used."""
    options = context.options
    if benchmark.declaration is GENERATE:
        decoders = [read_decoder(context, source) for source in (benchmark.model, *old_sources)]
        return GenerationMaker(context, decoders).cases()
    new = [context.preparer.model(source, options.session) for source in (benchmark.model, *options.study.then)]
    old = [
        _named_like(context.preparer.model(source, options.session), model)
        for source, model in zip(old_sources, new, strict=True)
    ]
    if options.study.then:
        old[0] = old[0]._replace(config=old[0].config.prepared_like(new[0].config), folder=new[0].folder)
        return [chain_and_stages(context, models)[0] for models in (new, old)]
    if benchmark.declaration is STREAM:
        return stream_cases(context, [*new, *old])
    cases = cases_on_shared_inputs(context.preparer, case_specs([*new, *old], options))
    if len(cases) == 2:
        _compile(context, *cases)
    return cases


def _plan(context: Context, benchmark: Benchmark, old_sources: Sequence[str], fail_above: float | None) -> Plan:
    """Each Case follows its old version, and takes turns with it."""
    context.options.study.fail_above = fail_above
    context.options.study.min_cosine = benchmark.min_cosine
    cases = _cases(context, benchmark, old_sources)
    new_cases, old_cases = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    apply_limits(context, new_cases)
    in_order = []
    for old, new in zip(old_cases, new_cases, strict=True):
        old = replace(old, role=OLD_VERSION, budgets=[], workload=replace(old.workload, expected_file=""))
        old.model = replace(old.model, source=new.model.source)
        in_order += [old, replace(new, fail_above=fail_above)]
    plan = context.plan(in_order)
    plan.study.pairs = [(index, index + 1) for index in range(0, len(in_order), 2)]
    plan.groups = [list(pair) for pair in plan.study.pairs]
    return with_quality(context, plan)


def measure_versions(
    benchmark: Benchmark, old_sources: Sequence[str], fail_above: float | None, context: Context
) -> Measurement:
    """`old_sources` has the old version of the benchmark's model, and of each that `then` names."""
    measurement = context.prepare_and_measure(lambda _: _plan(context, benchmark, old_sources, fail_above))
    return with_causes_from_files(context, measurement)
