"""Decides how the answers of each Case are judged: the tasks of its outputs, and the labels that count."""

import json
from collections.abc import Mapping

from msgspec.structs import replace

from ortperf.errors import InputError, UsageError, unknown_name
from ortperf.inputs.decoders.script import LOGITS
from ortperf.inputs.files.labels import as_label
from ortperf.model.load import Model
from ortperf.planning.context import Context
from ortperf.quality.labels import mark_labelled_output, names_a_class, why_of_no_use
from ortperf.quality.own_metric import load_metric, metric_file
from ortperf.quality.recognition import ALL_OUTPUTS, recognise_tasks
from ortperf.schema.plan import BACK_TO_BACK, Case, Plan, QualityPlan, Workload
from ortperf.schema.quality import TRANSCRIPT, Example, Task, TaskKind
from ortperf.units import in_words

_NAMES_LISTED = 4
_MOST_UNASKED_LOGITS = 8_000_000


def _examples(context: Context, case: Case) -> list[Example]:
    return [example for of_set in context.preparer.examples(case.workload) for example in of_set.examples]


def _generation_task(case: Case, kind: TaskKind, is_asked: bool) -> Task:
    """The user's own prompt is scored at every position, unless that is much work and nobody asked."""
    workload = case.workload
    assert workload.generation and workload.script
    has_one_prompt = not workload.generated and not workload.has_prompts
    has_own_text = has_one_prompt and workload.script.phases[0].width == workload.generation.prompt_tokens > 1
    logits = workload.generation.batch * workload.generation.prompt_tokens * workload.script.vocabulary
    scores_prompt = kind == "language" and has_own_text and (is_asked or logits <= _MOST_UNASKED_LOGITS)
    return Task(kind=kind, tokens=workload.script.token_table if scores_prompt else None)


def _tasks(context: Context, case: Case, class_labels: int) -> dict[str, Task]:
    given = context.options.quality.task
    if case.workload.generation:
        if case.workload.generation.transcripts and set(given.values()) <= {"sequence"}:
            return {TRANSCRIPT: Task(kind="sequence", is_speech=True)}
        kind = given.get(LOGITS) or given.get(ALL_OUTPUTS) or "language"
        return {} if kind == "ignore" else {LOGITS: _generation_task(case, kind, context.options.judges_quality)}
    model = context.preparer.model_of(case)
    if case.workload.is_chain:
        given = _given_for(model, given)
    tasks = recognise_tasks(model, given, [pair.output for pair in case.workload.state], class_labels)
    if case.workload.has_made_up_cache:  # The perplexity would not be that of the user's tokens.
        return {name: replace(task, tokens=None) for name, task in tasks.items()}
    return tasks


def _given_for(model: Model, given: Mapping[str, TaskKind]) -> dict[str, TaskKind]:
    names = {ALL_OUTPUTS, *(port.name for port in model.outputs)}
    return {name: kind for name, kind in given.items() if name in names}


def _chain_tasks(context: Context, chain: Case, of_first_model: dict[str, Task]) -> dict[str, Task]:
    """Under the names that the chain gives to its models' outputs and inputs. Only the first model has labels."""
    assert chain.workload.script
    phases = chain.workload.script.phases
    given = context.options.quality.task
    known = [name for phase in phases for name in phase.results]
    for name in given.keys() - {ALL_OUTPUTS, *known}:
        raise unknown_name("output", name, known)
    later_models = [context.preparer.model_of(replace(chain, model=file)) for file in chain.more_models]
    by_model = [of_first_model, *(recognise_tasks(model, _given_for(model, given)) for model in later_models)]
    return {
        phase.results[name]: replace(
            task,
            boxes=phase.results.get(task.boxes or ""),
            mask=phase.reads.get(task.mask or ""),
            tokens=phase.reads.get(task.tokens or ""),
        )
        for phase, tasks in zip(phases, by_model, strict=True)
        for name, task in tasks.items()
    }


def _tasks_with_labels(context: Context, case: Case, notes: list[str]) -> dict[str, Task]:
    """Labels that were only found, and are of no use, are left out. So are wrong ones, unless quality was asked for."""
    options = context.options
    generation = case.workload.generation
    examples = [] if generation and not generation.transcripts else _examples(context, case)
    labels = {repr(example.label): example.label for example in examples if example.label is not None}
    folders = {example.folder for example in examples} - {""}
    are_like_classes = bool(folders or labels) and all(isinstance(label, int | str) for label in labels.values())
    tasks = _tasks(context, case, len(labels or folders) if are_like_classes else 0)
    if not labels and names_a_class(tasks, folders):
        context.preparer.label_examples(lambda example: as_label(example.folder))
        examples = _examples(context, case)
    elif not labels:
        tasks = _tasks(context, case, class_labels=0) if are_like_classes else tasks
        if options.quality.labels is not None:
            raise UsageError("--labels cannot be used here: a language model is judged against the first model.")
        if folders and options.judges_quality:
            notes.append("The sub-folders are not named after the model's classes, so they are not used as labels.")
        return tasks
    if not tasks:
        return tasks
    try:
        if reason := why_of_no_use(tasks, examples, can_search=case.workload.is_one_run):
            if options.quality.labels is not None and not options.quality.metric:
                raise InputError(f"--labels cannot be used: {reason}.")
            notes += (
                [f"The labels are not used: {reason}."] if options.judges_quality and not options.quality.metric else []
            )
            return tasks
        if not options.judges_quality and any(task.kind == "embedding" for task in tasks.values()):
            return tasks  # To find the labels, it would have to run on all of them.
        mark_labelled_output(tasks, examples)
        return tasks
    except InputError as error:
        if options.quality.metric:  # The user's own function may know what to do with them.
            return tasks
        if options.judges_quality:
            raise
        notes.append(f"The labels are not used: {error}")
        return tasks


def _documents(context: Context, case: Case, base: Case) -> Workload:
    """The texts that the labels name, prepared as this Case's own inputs are."""
    texts = dict.fromkeys(str(example.label) for example in _examples(context, base))
    path = context.preparer.new_path("labels").with_suffix(".jsonl")
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    model = context.preparer.model_of(case)
    model = model._replace(config=model.config.prepared_like(context.preparer.model_of(base).config))
    inputs = replace(case.input_options, inputs=str(path))
    options = replace(
        context.options, inputs=inputs, arrays=None, quality=replace(context.options.quality, labels=None)
    )
    workload = context.preparer.case(model, options, case.label).workload
    return Workload(
        file=workload.file,
        data_id=workload.data_id,
        sets=workload.sets,
        sizes=workload.sizes,
        size_of_set=workload.size_of_set,
    )


def _unknown_task_note(tasks: dict[str, Task]) -> list[str]:
    names = [f"'{name}'" for name, task in tasks.items() if not task.is_known][:_NAMES_LISTED]
    advice = "If that is wrong, give --task KIND, or --task OUTPUT=KIND."
    return [f"Nothing tells what {in_words(names)} means, so it is judged as plain values. {advice}"] if names else []


def _joined_scores_notes(tasks: dict[str, Task]) -> list[str]:
    return [
        f"'{name}' is joined from parts, and only its scores are judged. For the rest, give --min-cosine or --atol too."
        for name, task in tasks.items()
        if task.kind == "scores" and task.joined_axis is not None
    ]


def _class_orders(context: Context, case: Case, base: Case, tasks: dict[str, Task]) -> dict[str, list[str]]:
    named = {name: task for name, task in tasks.items() if task.classes and task.kind in ("classes", "sequence")}
    if not named or case.model.path == base.model.path or case.workload.error or not case.workload.is_one_run:
        return {}
    model = context.preparer.model_of(case)
    own_tasks = recognise_tasks(model, _given_for(model, {name: task.kind for name, task in named.items()}))
    return {
        name: own.classes
        for name, task in named.items()
        if (own := own_tasks.get(name)) and own.classes != task.classes and sorted(own.classes) == sorted(task.classes)
    }


def _plan_group(context: Context, plan: Plan, base: Case, others: list[Case], is_base: bool) -> None:
    """`others` have the data of `base`. It `is_base` if any Case is compared with it."""
    options = context.options
    notes: list[str] = []
    tasks = _tasks_with_labels(context, base, notes)
    if base.workload.is_chain:
        tasks = _chain_tasks(context, base, tasks)
    if options.judges_quality and not options.quality.metric:
        notes += _unknown_task_note(tasks) + _joined_scores_notes(tasks)
    plan.study.notes += [note for note in notes if note not in plan.study.notes]
    finds_texts = any(task.kind == "embedding" and task.uses_labels for task in tasks.values())
    for case in (base, *others):
        case.quality = QualityPlan(
            tasks=tasks if case is base else {},
            class_orders=_class_orders(context, case, base, tasks),
            is_asked=options.judges_quality,
            examples=options.quality.examples,
            max_loss=None if is_base and case is base else options.quality.max_loss,
            documents=_documents(context, case, base) if finds_texts and not case.workload.error else None,
        )


def with_quality(context: Context, plan: Plan) -> Plan:
    """Each Case that is compared is judged, and a lone one is if the user asked for that."""
    metric = context.options.quality.metric
    if isinstance(metric, str):
        context.guard.protect_read([str(metric_file(metric))])
    context.metric = load_metric(metric) if metric else None
    on_same_data = [(base, case) for base, case in plan.study.pairs if plan.cases[case].has_data_of(plan.cases[base])]
    compared = {case for _, case in on_same_data}
    bases = {base for base, _ in plan.study.pairs}
    for index in plan.main_cases():
        others = [plan.cases[case] for base, case in on_same_data if base == index]
        if (
            index not in compared
            and plan.cases[index].role != BACK_TO_BACK
            and (others or context.options.judges_quality)
            and not plan.cases[index].workload.error
        ):
            _plan_group(context, plan, plan.cases[index], others, index in bases)
    return plan
