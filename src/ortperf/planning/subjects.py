"""Gives a look inside a Case its model, its data and its workers."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from ortperf.errors import writing_scratch
from ortperf.model.load import is_ort_format
from ortperf.model.proto import fed_inputs, pb, port_of, read_model_proto
from ortperf.planning.context import Context
from ortperf.quality.culprits_step import first_phase, first_step_feeds
from ortperf.quality.graphs.network import WEIGHTS_FILE, Network, Unsearchable
from ortperf.quality.graphs.subject import Subject, Values
from ortperf.runtime.arrays import from_raw, map_arrays, write_arrays
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case, ModelFile, Workload

_LARGEST_MODEL_BYTES = 2 * 10**9
_MOST_SETS = 16


def outline_of(model: ModelFile) -> Network:
    path = Path(model.path)
    if is_ort_format(path):
        raise Unsearchable("only the runtime can read an .ort file. Give the .onnx file")
    return Network(read_model_proto(path), path.parent)


class _Workbench:
    """A scratch folder with one Case's weights, in which the models that are derived from it are run."""

    def __init__(self, context: Context, case: Case) -> None:
        self._context = context
        self._case = case
        self._folder = context.preparer.new_path("search")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def read_network(self) -> Network:
        if self._case.model.size_bytes > _LARGEST_MODEL_BYTES:
            raise Unsearchable(f"{self._case.label} is larger than 2 GB")
        with writing_scratch(str(self._folder)):
            self._folder.mkdir(exist_ok=True)
            return Network.with_weights_apart(Path(self._case.model.path), self._folder)

    def run(self, model: pb.ModelProto, feeds: Sequence[Values], session: SessionOptions) -> Iterator[Values]:
        model_path = self._folder / self._context.preparer.new_path("probe").with_suffix(".onnx").name
        data_path = model_path.with_suffix(".data")
        with writing_scratch(str(model_path)):
            model_path.write_bytes(model.SerializeToString())
        write_arrays(str(data_path), list(feeds), [port_of(value) for value in fed_inputs(model)])
        probe = replace(
            self._case,
            model=replace(self._case.model, path=str(model_path), external_files=[WEIGHTS_FILE]),
            more_models=[],
            session=replace(session, fixed_dims={}, fixed_denotations={}, from_bytes=False),
            workload=Workload(file=str(data_path), sets=len(feeds)),
            only_outputs=[],
        )
        with self._context.evaluator(probe, sharers=2) as evaluator:
            evaluator.load()()
            for outputs in evaluator.outputs(range(len(feeds))):
                yield {name: from_raw(raw) for name, raw in outputs.items()}
        data_path.unlink()


@contextlib.contextmanager
def subject_of(
    context: Context, case: Case, worst_sets: Sequence[int], most_sets: int = _MOST_SETS
) -> Iterator[Subject]:
    if case.workload.error:
        raise Unsearchable(case.workload.error)
    sets = map_arrays(case.workload.file)
    results = case.only_outputs
    if script := case.workload.script:
        phase = first_phase(script)
        sets = sets[:1] if script.spans else sets
        sets, results = first_step_feeds(script, sets), list(phase.results)
        case = replace(case, model=case.models[phase.model], more_models=[])
    order = dict.fromkeys([*(index for index in worst_sets if 0 <= index < len(sets)), *range(len(sets))])
    with contextlib.closing(_Workbench(context, case)) as bench:
        yield Subject(
            label=case.label,
            outline=outline_of(case.model).with_only(results),
            read_network=lambda: bench.read_network().with_only(results),
            session=case.session,
            feeds=[sets[index] for index in list(order)[:most_sets]],
            batch=case.workload.batch,
            runner=bench.run,
        )
