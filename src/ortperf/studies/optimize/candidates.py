"""Makes the Cases of an optimisation: the original and its candidates, all on the same data."""

import contextlib
import random
import re
import zipfile
from pathlib import Path

from msgspec.structs import replace

from ortperf.errors import InputError, ModelError, OrtperfError, ScratchError, writing_scratch
from ortperf.inputs.decoders.decoder import Decoder
from ortperf.inputs.files.write import npz_bytes
from ortperf.model.load import Model
from ortperf.planning.context import Context
from ortperf.planning.generations import GenerationMaker
from ortperf.remedies.catalog import REMEDIES, Chain, Symptoms, chains_for
from ortperf.remedies.context import RemedyContext, program_for
from ortperf.runtime.arrays import Value, read_arrays
from ortperf.schema.plan import Case, Recipe, Workload
from ortperf.schema.summary import Summary
from ortperf.units import plural

_ORIGINAL = "original"
_USUAL_OUTPUT = "faster.onnx"  # For the lines of Python, if the user names no file.
_MOST_SAMPLES = 32
_GENERATED_SAMPLES = 4
_LARGEST_WHOLE_FILE = 1_000_000_000  # Protobuf stops at 2 GB, and a remedy may double a model.
_LEAST_REMEDY_S = 20
_FAILED_LOOP_CHECK = (
    "It damages this model: decoding token by token no longer gives the logits that reading the same tokens at once "
    "gives. It was not timed."
)
# The layouts that the runtime's transformer optimiser knows, by model_type in config.json. It takes BERT's otherwise.
_TRANSFORMER_TYPES = ("bart", "clip", "gpt2", "gpt_neox", "phi", "swin", "t5", "vit")
# In a transformer, quantising the other operators costs accuracy and gains nothing.
_QUANTISED_IN_TRANSFORMERS = ["MatMul", "Gemm", "Conv"]


def samples_beside(output: Path) -> Path:
    """Where the data that a model was calibrated on is saved."""
    return output.with_suffix(".samples.npz")


def holds_samples(path: Path) -> bool:
    """Whether an earlier optimisation wrote this file. It names each array by the number of its data set."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return all(re.match(r"\d+/", name) for name in archive.namelist())


def _decoder_of(model: Model, state: dict[str, str]) -> Decoder | None:
    """Only a decoder that generates by itself, with a cache."""
    with contextlib.suppress(InputError, ModelError):
        decoder = Decoder(model, None, None, state)
        return decoder if decoder.state and not decoder.reads_encoder else None
    return None


def _recipe(chain: Chain, program: str) -> Recipe:
    remedies = {name: REMEDIES[name] for name in chain}
    return Recipe(
        remedies=list(chain),
        lossy=any(remedy.lossy for remedy in remedies.values()),
        restrictions={name: remedy.restriction for name, remedy in remedies.items() if remedy.restriction},
        changes_outputs=any(remedy.changes_outputs for remedy in remedies.values()),
        program=program,
    )


class CandidateMaker:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._options = context.options
        (self._model,) = context.models
        self._decoder = _decoder_of(self._model, self._options.sequence.state)
        self._samples: list[dict[str, Value]] = []
        self._whole_workload: Workload | None = None  # With the sets that are kept for calibration.
        self._output = self._options.study.output or _USUAL_OUTPUT
        self.samples_file = context.scratch / "samples.npz"
        self.saved_samples = samples_beside(Path(self._output))

    def _generation(self, decoder: Decoder) -> Case:
        (case,) = GenerationMaker(self._context, [decoder]).cases()
        return case

    def _generated_samples(self) -> list[dict[str, Value]]:
        """With other seeds than the data that is measured."""
        inputs = self._options.inputs
        seeds = range(inputs.seed + 1, inputs.seed + 1 + _GENERATED_SAMPLES)
        variants = [replace(self._options, inputs=replace(inputs, seed=seed)) for seed in seeds]
        return [read_arrays(self._context.preparer.case(self._model, one, "").workload.file)[0] for one in variants]

    def _without_samples(self, case: Case) -> Case:
        """Keeps some data sets for calibration, so that a candidate is judged on data that it did not see."""
        whole = case.workload
        self._whole_workload = replace(whole, notes=[])
        sets = read_arrays(whole.file)
        count = min(_MOST_SAMPLES, len(sets) // 2)
        chosen = set(random.Random(self._options.inputs.seed).sample(range(len(sets)), count))
        self._samples = [sets[index] for index in sorted(chosen)]
        kept = [index for index in range(len(sets)) if index not in chosen]
        plain_inputs = replace(self._options.inputs, inputs=None, values={}, dims={}, shapes={})
        options = replace(self._options, inputs=plain_inputs, arrays=[sets[index] for index in kept])
        rest = self._context.preparer.case(self._model, options, _ORIGINAL).workload
        note = (
            f"The table leaves out {count} of the {len(sets):,} data sets, since some remedies calibrate on them. "
            "A winner is confirmed on all of them."
        )
        names = [whole.set_names[index] for index in kept]
        case.workload = replace(
            rest, set_names=names, guessed=whole.guessed, read_files=whole.read_files, notes=[*whole.notes, note]
        )
        return case

    def on_all_data(self, case: Case) -> Case:
        return replace(case, workload=self._whole_workload or case.workload)

    def original(self) -> Case:
        if self._decoder:
            return replace(self._generation(self._decoder), label=_ORIGINAL)
        case = self._context.preparer.case(self._model, self._options, _ORIGINAL)
        case.workload.expected_file = ""  # Each candidate is held against the original.
        takes_tensors = all(port.kind == "tensor" and not port.optional for port in self._model.inputs)
        if case.workload.error or not takes_tensors:
            return case
        if case.workload.generated:
            self._samples = self._generated_samples()
        elif case.workload.sets > 1:
            return self._without_samples(case)
        return case

    def _symptoms(self, original: Case, diagnosis: Summary) -> Symptoms:
        workload = original.workload
        return Symptoms(
            traits=original.model.traits,
            findings={finding.code for finding in diagnosis.findings},
            shares={operator.op_type: operator.share for operator in diagnosis.cases[0].operators},
            is_on_cpu=original.session.provider == "cpu",
            has_one_free_shape=bool(workload.dims) and len(workload.sizes) == 1 and not self._decoder,
            can_calibrate=bool(self._samples),
        )

    def _arguments(self, original: Case, symptoms: Symptoms, samples: Path | str) -> dict[str, dict[str, object]]:
        """What the remedies need to know of this model."""
        free_inputs = [
            port.name for port in self._model.inputs if not all(type(size) is int for size in port.shape or ())
        ]
        shapes = {name: info.shape for name, info in original.workload.inputs.items() if name in free_inputs}
        model_type = self._model.config.model.get("model_type") if symptoms.has_attention else None
        return {
            "fix-dims": {"shapes": shapes},
            "fuse-transformer": {"model_type": model_type if model_type in _TRANSFORMER_TYPES else "bert"},
            "int8-static": {
                "samples": samples,
                "op_types": _QUANTISED_IN_TRANSFORMERS if symptoms.has_attention else None,
            },
        }

    def _case_of(self, path: Path, original: Case) -> Case:
        """It keeps the original's configuration, which does not lie beside it."""
        model = self._context.preparer.model(path, self._options.session)._replace(config=self._model.config)
        file = replace(model.file, source=original.model.source, score_outputs=original.model.score_outputs)
        model = model._replace(file=file)
        if self._decoder:
            case = self._generation(Decoder(model, None, None, self._options.sequence.state))
            if case.workload.error:  # The original passed the same check, so the remedy is at fault.
                case.workload.error = _FAILED_LOOP_CHECK
            return case
        return self._context.preparer.case(model, self._options, "", replace(original.workload, notes=[]))

    def candidates(self, original: Case, diagnosis: Summary, limit_s: float) -> list[Case]:
        """One that cannot be made is a Case with an error. One that changes no node or weight is left out."""
        symptoms = self._symptoms(original, diagnosis)
        file = original.model
        large = bool(file.external_files) or file.size_bytes > _LARGEST_WHOLE_FILE
        samples = {f"{at}/{name}": value for at, one in enumerate(self._samples) for name, value in one.items()}
        with writing_scratch(str(self.samples_file)):
            self.samples_file.write_bytes(npz_bytes(samples))
        arguments = self._arguments(original, symptoms, str(self.samples_file))
        remedy_context = RemedyContext(file.path, self._context.scratch, large, arguments)
        shown_arguments = self._arguments(original, symptoms, self.saved_samples)
        chains = chains_for(symptoms, prefers_lossy=self._options.study.min_cosine is not None)
        end_s = self._context.budget.spent_s + limit_s
        cases: list[Case] = []
        for position, chain in enumerate(chains):
            if position and self._context.budget.spent_s > end_s:
                self._context.study.untried = ["+".join(chain) for chain in chains[position:]]
                skipped = ", ".join(self._context.study.untried)
                count = plural(len(chains) - position, "more candidate")
                self._context.study.notes.append(f"There was no time for {count}: {skipped}. Raise --max-time.")
                break
            self._context.watcher.working(f"making {'+'.join(chain)}, candidate {position + 1} of {len(chains)}")
            try:
                case = self._case_of(remedy_context.make(chain, max(limit_s, _LEAST_REMEDY_S)), original)
            except ScratchError:
                raise
            except OrtperfError as error:
                case = replace(original, workload=Workload(error=str(error)))
            case.label = "+".join(chain)
            case.recipe = _recipe(
                chain, program_for(chain, Path(file.path), Path(self._output), large, shown_arguments)
            )
            earlier_files = [(other.model.sha256, other.model.external_sha256) for other in (original, *cases)]
            if case.workload.error or (case.model.sha256, case.model.external_sha256) not in earlier_files:
                cases.append(case)
        return cases
