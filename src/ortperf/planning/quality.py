"""Decides how the answers of each Case are judged: the tasks of its outputs, and the labels that count."""

import json

from msgspec.structs import replace

from ortperf.errors import InputError, UsageError
from ortperf.inputs.decoders.script import LOGITS
from ortperf.inputs.files.labels import as_label
from ortperf.planning.context import Context
from ortperf.quality.labels import names_a_class, why_of_no_use, with_labels
from ortperf.quality.own_metric import load_metric, metric_file
from ortperf.quality.recognition import ALL_OUTPUTS, recognise_tasks
from ortperf.schema.plan import BACK_TO_BACK, Case, Plan, QualityPlan, Workload
from ortperf.schema.quality import Example, Task
from ortperf.units import in_words

_NAMES_LISTED = 4


def _examples(context: Context, case: Case) -> list[Example]:
    return [example for of_set in context.preparer.examples(case.workload) for example in of_set.examples]


def _tasks(context: Context, case: Case, class_labels: int) -> dict[str, Task]:
    given = context.options.quality.task
    if case.workload.generation:
        kind = given.get(LOGITS) or given.get(ALL_OUTPUTS) or "language"
        return {} if kind == "ignore" else {LOGITS: Task(kind=kind)}
    state_outputs = [pair.output for pair in case.workload.state]
    return recognise_tasks(context.preparer.model_of(case), given, state_outputs, class_labels)


def _tasks_with_labels(context: Context, case: Case, notes: list[str]) -> dict[str, Task]:
    """Labels that were only found, and are of no use, are left out. So are wrong ones, unless quality was asked for."""
    options = context.options
    examples = [] if case.workload.script else _examples(context, case)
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
            raise UsageError("--labels cannot be used here: the steps of a generation or a stream have no labels.")
        if folders and options.judges_quality:
            notes.append("The sub-folders are not named after the model's classes, so they are not used as labels.")
        return tasks
    if not tasks:
        return tasks
    try:
        if reason := why_of_no_use(tasks, examples):
            if options.quality.labels is not None and not options.quality.metric:
                raise InputError(f"--labels cannot be used: {reason}.")
            notes += (
                [f"The labels are not used: {reason}."] if options.judges_quality and not options.quality.metric else []
            )
            return tasks
        if not options.judges_quality and any(task.kind == "embedding" for task in tasks.values()):
            return tasks  # To find the labels, it would have to run on all of them.
        return with_labels(tasks, examples)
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


def _plan_group(context: Context, plan: Plan, base: Case, others: list[Case]) -> None:
    options = context.options
    notes: list[str] = []
    is_chain = bool(base.more_models) and not base.workload.generation
    tasks = {} if is_chain else _tasks_with_labels(context, base, notes)
    if options.judges_quality and not options.quality.metric:
        notes += _unknown_task_note(tasks)
    plan.study.notes += [note for note in notes if note not in plan.study.notes]
    finds_texts = any(task.kind == "embedding" and task.uses_labels for task in tasks.values())
    for case in (base, *others):
        case.quality = QualityPlan(
            tasks=tasks if case is base else {},
            is_asked=options.judges_quality,
            examples=options.quality.examples,
            max_loss=None if others and case is base else options.quality.max_loss,
            documents=_documents(context, case, base) if finds_texts and not case.workload.error else None,
        )


def with_quality(context: Context, plan: Plan) -> Plan:
    """Each Case that is compared is judged, and a lone one is if the user asked for that."""
    metric = context.options.quality.metric
    if isinstance(metric, str):
        context.guard.protect_read([str(metric_file(metric))])
    context.metric = load_metric(metric) if metric else None
    compared = {case for _, case in plan.study.pairs}
    for index in plan.main_cases():
        others = [plan.cases[case] for base, case in plan.study.pairs if base == index]
        if (
            index not in compared
            and plan.cases[index].role != BACK_TO_BACK
            and (others or context.options.judges_quality)
            and not plan.cases[index].workload.error
        ):
            _plan_group(context, plan, plan.cases[index], others)
    return plan
