"""What every study does before it measures: finds the models, and makes Cases with their inputs."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ortperf.engine import probes
from ortperf.engine.time_budget import TimeBudget
from ortperf.errors import InputError, ModelError, writing_scratch
from ortperf.files import sha256_of
from ortperf.inputs.files.plain_data import read_plain_data
from ortperf.inputs.files.test_folders import folder_tolerance
from ortperf.model.load import Model, is_ort_format, locate_model, read_model
from ortperf.model.proto import denotations
from ortperf.planning.guard import OutputGuard
from ortperf.planning.options import Options
from ortperf.runtime.libraries import find_library
from ortperf.runtime.options import resolve_options
from ortperf.runtime.ports import Port
from ortperf.runtime.providers import captures_graph, is_cuda_based
from ortperf.runtime.values import write_sets
from ortperf.schema.options import Compilation, SessionOptions, TrialPolicy
from ortperf.schema.plan import Case, Workload
from ortperf.schema.quality import Example, Label, SetExamples
from ortperf.units import duration

if TYPE_CHECKING:
    from ortperf.inputs.files.arrays import SmallFiles
    from ortperf.inputs.files.labels import Labels

_IN_MEMORY_NAME = "model in memory"
_DATA_ID_DIGITS = 16
_NAMES_LISTED = 4


def _serialized(model: object) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise ModelError(f"A model is a path, a ModelProto or its bytes, not {type(model).__name__}.")
    try:
        return bytes(model.SerializeToString())
    except Exception as error:  # Protobuf's errors differ between its builds.
        advice = "Save it with external data, and give its path."
        raise ModelError(f"The model cannot be serialised ({error}). {advice}") from None


def sets_in_memory(options: Options, ports: list[Port]) -> list[Mapping[str, object]] | None:
    """A dict is one data set, and so is a list of arrays. A list of dicts is several, unless they are maps."""
    arrays = options.arrays
    if arrays is None:
        return None
    if isinstance(arrays, Mapping):
        return [arrays]
    sets = [item for item in arrays if isinstance(item, Mapping)]
    names = {port.name for port in ports}
    are_maps = any(port.kind == "map" for port in ports) and not all(item.keys() <= names for item in sets)
    if sets and len(sets) == len(arrays) and not are_maps:
        return sets
    return [{f"arr_{position}": array for position, array in enumerate(arrays)}]


def _fix_dimensions(case: Case, model: Model) -> None:
    """Tells the runtime the sizes of the free dimensions."""
    denoted = denotations(model.proto)
    fixed_denotations = {name: size for name, size in case.input_options.dims.items() if name in denoted}
    case.session = replace(case.session, fixed_dims=case.workload.dims, fixed_denotations=fixed_denotations)
    unnamed = [key for key in case.workload.dims if key.endswith("]")]
    if unnamed:
        names = ", ".join(unnamed[:_NAMES_LISTED])
        case.workload.notes.append(
            f"{names} has no name, so the runtime cannot be told its size. 'ortperf optimize --remedy fix-dims --keep "
            "DIR' writes a copy with fixed sizes."
        )


def _why_not_captured(case: Case, model: Model) -> str | None:
    """A replay repeats one run's work, on the same addresses."""
    if case.traffic.callers > 1:
        return "A captured graph takes one caller. Drop --callers, or turn capture off."
    if len(case.workload.sizes) > 1:
        return (
            "A captured graph takes one shape, and these data sets have several. Pad them to one, such as with --dim."
        )
    if any(port.kind != "tensor" or port.dtype == "string" for port in (*model.inputs, *model.outputs)):
        return "A captured graph takes and gives only tensors of numbers. Turn capture off."
    return None


def why_callers_would_wait(case: Case) -> str | None:
    if not (case.session.io_binding and case.traffic.callers > 1 and is_cuda_based(case.session.provider)):
        return None
    return (
        "With --io-binding on CUDA, each call waits for the whole device, and so for the other callers' work too. "
        "Drop --io-binding, or use --processes in place of --callers."
    )


def _labels(model: Model, options: Options) -> "Labels":
    from ortperf.inputs.files.labels import Labels
    from ortperf.quality.recognition import recognise_tasks

    @cache
    def are_in_pairs() -> bool:
        if not options.judges_quality or options.quality.labels is not None:
            return False
        given = {*options.quality.task.values()} - {"ignore"}
        return (given or {task.kind for task in recognise_tasks(model, {}).values()}) == {"embedding"}

    return Labels(options.quality.labels, are_in_pairs)


def _unnamed_rows(workload: Workload, data_set: int) -> SetExamples:
    from ortperf.inputs.files.labels import example_names

    rows = workload.rows_in(data_set)
    return SetExamples(rows, list(map(Example, example_names(workload.set_name(data_set), rows))))


class Preparer:
    """Makes Cases, whose data lies in a scratch folder. Each model is read once, and equal inputs are made once."""

    def __init__(self, scratch: Path, budget: TimeBudget) -> None:
        self.try_when: TrialPolicy = "doubt"
        self._budget = budget
        self._scratch = scratch
        self._scratch_files = 0
        self._examples: dict[str, list[SetExamples | None]] = {}  # By the id of their data.
        self._label_of: Callable[[Example], Label | None] | None = None
        self._small_files: SmallFiles = {}
        self._models: dict[Path, Model] = {}
        self._workloads: dict[tuple[str, str, TrialPolicy], Workload] = {}
        # By the file of a Workload that is a sample: its hash, and what prepares all the data, a page at a time.
        self._page_makers: dict[str, tuple[str, Callable[[], Iterator[Workload]]]] = {}

    def new_path(self, stem: str) -> Path:
        self._scratch_files += 1
        return self._scratch / f"{stem}-{self._scratch_files}"

    def _save_model(self, model: object) -> Path:
        """Workers load a model from a file. It gets a folder of its own, where no test data can lie beside it."""
        folder = self.new_path("model")
        folder.mkdir()
        with writing_scratch(str(folder)):
            (folder / "model.onnx").write_bytes(_serialized(model))
        return folder / "model.onnx"

    def model(self, source: object, session: SessionOptions) -> Model:
        """`source` is a path, a ModelProto or its bytes."""
        if isinstance(source, str | os.PathLike):
            name = os.fsdecode(source)
            with self._budget.off_the_clock():
                path = locate_model(name)
        else:
            name = _IN_MEMORY_NAME
            path = self._save_model(source)
        if path not in self._models:
            self._models[path] = read_model(name, path)
        model = self._models[path]
        model = model._replace(file=replace(model.file, source=name))
        if is_ort_format(path):  # Only the runtime can read this format.
            reading = SessionOptions() if session.is_remote else resolve_options(session)[0]
            inputs, outputs = probes.ports(str(path), reading)
            return model._replace(inputs=inputs, outputs=outputs)
        return model

    def case_without_inputs(self, model: Model, options: Options, label: str) -> Case:
        runs_here = not options.study.cluster
        if runs_here and not options.session.is_remote:
            with self._budget.off_the_clock():
                find_library(options.session.runtime)
        session, notes = resolve_options(options.session, runs_here)
        return Case(
            label=label,
            model=model.file,
            input_options=options.inputs,
            sequence=options.sequence,
            session=session,
            traffic=options.traffic,
            tolerance=options.tolerance,
            budgets=options.study.budgets,
            measures_energy=options.study.energy,
            workload=Workload(notes=[*model.notes, *notes]),
        )

    def _pages(self, model: Model, options: Options, session: SessionOptions) -> Generator[Workload, None, None]:
        # These need NumPy, which plain data does not.
        from ortperf.engine.input_trials import InputTrials
        from ortperf.inputs.source import gather
        from ortperf.runtime.arrays import write_arrays

        arrays = sets_in_memory(options, model.inputs)
        with InputTrials(model, session, options.stopping.timeout, self.new_path("trial")) as trials:
            pages = gather(
                model,
                options.inputs,
                trials,
                self.try_when,
                arrays,
                options.sequence,
                _labels(model, options),
                self._small_files,
            )
            for workload, sets, expected, examples in pages:
                workload.file = str(self.new_path("data"))
                write_arrays(workload.file, sets, model.inputs)
                workload.data_id = sha256_of(workload.file)[:_DATA_ID_DIGITS]
                self._examples.setdefault(workload.data_id, examples)
                if any(expected):
                    workload.expected_file = str(self.new_path("data"))
                    write_arrays(workload.expected_file, expected, model.outputs)
                yield workload

    def _new_workload(self, model: Model, options: Options, session: SessionOptions) -> Workload:
        start_s = self._budget.spent_s
        with contextlib.closing(self._pages(model, options, session)) as pages:
            workload = next(pages)
        if workload.sampled_from:
            self.offer_pages(workload, lambda: self._pages(model, options, session))
        if workload.prepared and not self._budget.is_default:  # The default limit has its own allowance for this.
            self._budget.refund(self._budget.spent_s - start_s)
        return workload

    def model_of(self, case: Case) -> Model:
        known = (model for model in self._models.values() if model.file.path == case.model.path)
        return next(known, None) or self.model(case.model.path, case.session)

    def label_examples(self, label_of: Callable[[Example], Label | None]) -> None:
        """From now on, every example has the label that this gives it."""
        self._label_of = label_of

    def name_examples(self, workload: Workload, examples: list[SetExamples]) -> None:
        """For a Workload that was made elsewhere."""
        self._examples[workload.data_id] = list(examples)

    def share_examples(self, source: Workload, derived: Workload) -> None:
        """For a Workload that has a data set for each of the source's."""
        self._examples[derived.data_id] = self._examples.get(source.data_id, [])

    def examples(self, workload: Workload) -> list[SetExamples]:
        """The rows of each data set."""
        known = self._examples.get(workload.data_id) or [None] * workload.sets
        found = [of_set or _unnamed_rows(workload, data_set) for data_set, of_set in enumerate(known)]
        if (label_of := self._label_of) is None:
            return found
        return [SetExamples(one.batch, [replace(row, label=label_of(row)) for row in one.examples]) for one in found]

    def offer_pages(self, sample: Workload, make_pages: Callable[[], Iterator[Workload]]) -> None:
        """Notes how to prepare all the data that a Workload is a sample of."""
        self._page_makers[sample.file] = sha256_of(sample.file), make_pages

    def pages(self, samples: list[Workload]) -> Generator[list[Workload], None, None]:
        """All the data that these are samples of, page by page, with an entry for each. A page's files go after it."""
        offers = [self._page_makers[sample.file] for sample in samples]
        # Equal samples were prepared alike, so one maker serves them. Expected outputs belong to one model.
        keys = [(digest, sample.expected_file) for (digest, _), sample in zip(offers, samples, strict=True)]
        makers = {key: make_pages() for key, (_, make_pages) in zip(keys, offers, strict=True)}
        for pages in zip_longest(*makers.values()):
            if not all(pages) or any(page.set_names != pages[0].set_names for page in pages):
                raise InputError("The models read the files into different data sets.")
            if error := next(filter(None, (page.error for page in pages)), None):
                raise InputError(error)
            by_key = dict(zip(makers, pages, strict=True))
            yield [
                by_key[key] if sample.expected_file else replace(by_key[key], expected_file="")
                for key, sample in zip(keys, samples, strict=True)
            ]
            for data_id in {page.data_id for page in pages} - {sample.data_id for sample in samples}:
                self._examples.pop(data_id, None)
            for file in filter(None, (file for page in pages for file in (page.file, page.expected_file))):
                with contextlib.suppress(PermissionError):  # Windows keeps a file that is still mapped.
                    os.remove(file)

    def plain_workload(self, model: Model) -> Workload | None:
        """The test data beside the model, if it can be used as it is. Nothing is said of its shapes or values."""
        data = read_plain_data(model)
        if data is None:
            return None
        data.workload.file = str(self.new_path("data"))
        write_sets(data.workload.file, data.sets)
        if any(data.expected):
            data.workload.expected_file = str(self.new_path("data"))
            write_sets(data.workload.expected_file, data.expected)
        return data.workload

    def _workload(self, model: Model, options: Options, session: SessionOptions) -> Workload:
        if options.arrays is not None:
            return self._new_workload(model, options, session)
        given = options.inputs, options.sequence.state, options.sequence.hop, options.quality.labels is None
        key = model.file.path, repr(given), self.try_when
        if key not in self._workloads:
            self._workloads[key] = self._new_workload(model, options, session)
        return self._workloads[key]

    def case(self, model: Model, options: Options, label: str, workload: Workload | None = None) -> Case:
        """Unless a workload is given, it is made from the options."""
        case = self.case_without_inputs(model, options, label)
        shared = workload or self._workload(model, options, case.session)
        case.workload = replace(shared, notes=[*case.workload.notes, *shared.notes], read_files=list(shared.read_files))
        if shared.expected_file:
            folder_of_sets = Path(shared.read_files[0]).parent.parent
            case.tolerance = folder_tolerance(folder_of_sets, options.tolerance)
            case.workload.read_files.append(str(folder_of_sets / "config.txt"))
        if options.inputs.fix_dims:
            _fix_dimensions(case, model)
        if captures_graph(case.session):
            case.workload.error = case.workload.error or _why_not_captured(case, model)
        case.workload.error = case.workload.error or why_callers_would_wait(case)
        return case


def compile_case(case: Case, compilation: Compilation, timeout_s: float | None, guard: OutputGuard) -> int | None:
    """Points the Case at its compiled model, if one is asked for. Returns the nanoseconds that compiling took."""
    if not compilation.compile_to:
        return None
    target = Path(compilation.compile_to).absolute()
    guard.protect_read(case.source_files())
    guard.reserve("--compile", target, is_model=True)
    took_ns = probes.compile_model(
        case.model.path, case.session, target, compilation.compile_embed, timeout_s, guard.refuse
    )
    guard.note_written(target)
    case.workload.notes.append(f"Compiled to {compilation.compile_to} in {duration(took_ns / 1e9)}.")
    case.workload.read_files += case.source_files()
    case.model = read_model(compilation.compile_to, target).file
    for file in case.model.files:
        guard.note_written(Path(file))
    return took_ns
