"""Models that one process calls in turn, as a service does. Each has its own inputs."""

from msgspec.structs import replace

from ortperf.errors import InputError, UsageError
from ortperf.model.load import Model
from ortperf.planning.cases import CaseSpec, case_specs
from ortperf.planning.context import Context
from ortperf.runtime.arrays import read_arrays, write_arrays
from ortperf.schema.options import QualityOptions
from ortperf.schema.plan import Case, Plan, Workload
from ortperf.schema.script import Phase, Script


def _stage_case(context: Context, spec: CaseSpec, is_first: bool) -> Case:
    """--inputs is for the first model. The others get their test data, or generated inputs."""
    options = spec.options
    if not is_first:
        options = replace(options, inputs=replace(options.inputs, inputs=None), arrays=None, quality=QualityOptions())
    if any(port.kind not in ("tensor", "sequence") for port in spec.model.inputs):
        raise InputError(f"{spec.label} takes maps, which --then cannot feed.")
    case = context.preparer.case(spec.model, options, spec.label)
    if case.workload.error:
        raise InputError(f"{spec.label}: {case.workload.error}")
    case.workload.expected_file = ""
    return case


def _workload(context: Context, specs: list[CaseSpec], stages: list[Case]) -> Workload:
    """It has as many data sets as the first stage. A later stage's sets repeat beside those."""
    sets_by_stage = [read_arrays(stage.workload.file) for stage in stages]
    sets = [
        {
            f"{number}/{name}": value
            for number, stage_sets in enumerate(sets_by_stage)
            for name, value in stage_sets[index % len(stage_sets)].items()
        }
        for index in range(stages[0].workload.sets)
    ]
    phases = [
        Phase(
            model=number,
            reads={name: f"{number}/{name}" for name, value in stage_sets[0].items() if value is not None},
            results={port.name: f"{spec.label}: {port.name}" for port in spec.model.outputs},
        )
        for number, (spec, stage_sets) in enumerate(zip(specs, sets_by_stage, strict=True))
    ]
    workload = replace(
        stages[0].workload,
        file=str(context.preparer.new_path("chain")),
        data_id="+".join(stage.workload.data_id for stage in stages),
        script=Script(phases=phases, is_chain=True),
        state=[],
        guessed={key: size for stage in stages for key, size in stage.workload.guessed.items()},
        other_guess=None,
        notes=[note for stage in stages for note in stage.workload.notes],
        read_files=[file for stage in stages for file in stage.workload.read_files],
    )
    write_arrays(workload.file, sets, [])
    context.preparer.share_examples(stages[0].workload, workload)
    return workload


def chain_and_stages(context: Context, models: list[Model]) -> tuple[Case, list[Case]]:
    options = context.options
    if options.compilation.compile_to or options.traffic.processes > 1:
        raise UsageError("--then cannot be used with --compile or --processes.")
    specs = case_specs(models, options)
    stages = [_stage_case(context, spec, spec is specs[0]) for spec in specs]
    chain = replace(
        stages[0],
        label=" then ".join(spec.label for spec in specs),
        more_models=[stage.model for stage in stages[1:]],
        workload=_workload(context, specs, stages),
    )
    return chain, stages


def chain_plan(context: Context) -> Plan:
    """The chain takes turns with each stage by itself, and with a copy of itself whose idle threads sleep."""
    options = context.options
    models = [*context.models, *(context.preparer.model(source, options.session) for source in options.study.then)]
    chain, stages = chain_and_stages(context, models)
    helpers = [replace(stage, role="stage") for stage in stages]
    if not chain.session.no_spin and chain.session.threads != 1:
        helpers.append(replace(chain, role="sleeping", session=replace(chain.session, no_spin=True)))
    return context.plan([chain, *(replace(helper, helps=0, measures_energy=False) for helper in helpers)], True)
