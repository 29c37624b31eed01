"""Makes the Cases of an optimisation: the original and its candidates, all on the same data."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ortperf.errors import InputError, ModelError, OrtperfError, ScratchError, writing_scratch
from ortperf.inputs.decoders.decoder import Decoder
from ortperf.inputs.files.write import npz_bytes
from ortperf.model.load import Model
from ortperf.planning.cases import with_empty_cache
from ortperf.planning.context import Context
from ortperf.planning.generations import GenerationMaker
from ortperf.planning.quality import with_quality
from ortperf.remedies.catalog import REMEDIES, Chain, label_of
from ortperf.remedies.context import DoesNotApply, RemedyContext
from ortperf.runtime.arrays import Value, map_arrays, read_arrays
from ortperf.schema.optimisation import Recipe
from ortperf.schema.plan import Case, Plan, Study, Workload
from ortperf.schema.summary import Summary
from ortperf.studies.optimize.choices import Symptoms
from ortperf.studies.optimize.saving import samples_beside
from ortperf.studies.optimize.split import split_sets

_ORIGINAL = "original"
_USUAL_OUTPUT = "faster.onnx"  # For the lines of Python, if the user names no file.
_GENERATED_SAMPLES = 4
_LEAST_REMEDY_S = 20
# Without a time limit, these only end a tool that hangs.
_LONGEST_REMEDY_S = 600
_REMEDY_BYTES_PER_S = 1e6
_FAILED_LOOP_CHECK = (
    "It damages this model: decoding token by token no longer gives the logits that reading the same tokens at once "
    "gives. It was not timed."
)
# The layouts that the runtime's transformer optimiser knows, by model_type in config.json. It takes BERT's otherwise.
_TRANSFORMER_TYPES = ("bart", "clip", "gpt2", "gpt_neox", "swin", "t5", "vit")
_HEADS_KEYS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads")
_WIDTH_KEYS = ("hidden_size", "n_embd", "dim", "d_model")
# In a transformer, quantising the other operators costs accuracy and gains nothing.
_QUANTISED_IN_TRANSFORMERS = ["MatMul", "Gemm", "Conv"]


class Pair(NamedTuple):
    """The two Cases of one model. They differ only for a decoder that is given texts."""

    timed: Case  # On whole generations.
    judged: Case  # On each whole text, in one run.


def _decoder_of(model: Model, state: dict[str, str]) -> Decoder | None:
    """Only a decoder that generates by itself, with a cache."""
    with contextlib.suppress(InputError, ModelError):
        decoder = Decoder(model, None, None, state)
        return decoder if decoder.state and not decoder.reads_encoder else None
    return None


def _recipe(chain: Chain, program: str) -> Recipe:
    remedies = {step.name: REMEDIES[step.name] for step in chain}
    return Recipe(
        remedies=list(remedies),
        settings={step.name: step.settings for step in chain if step.settings},
        lossy=any(remedy.lossy for remedy in remedies.values()),
        lowers_precision=any(remedy.lowers_precision for remedy in remedies.values()),
        restrictions={name: remedy.restriction for name, remedy in remedies.items() if remedy.restriction},
        changes_outputs=any(remedy.changes_outputs for remedy in remedies.values()),
        program=program,
    )


class CandidateMaker:
    """Candidates can be made once `begin` has been told the diagnosis."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._options = context.options
        (self.model,) = context.models
        self._decoder = _decoder_of(self.model, self._options.sequence.state)
        self._output = Path(self._options.study.output or _USUAL_OUTPUT)
        self.samples_file = context.scratch / "samples.npz"
        self.original = self._original()
        quality = self._options.quality
        self.split = split_sets(self.original.judged.workload, quality.examples, self._options.inputs.seed)

    def _generation(self, decoder: Decoder) -> Case:
        (case,) = GenerationMaker(self._context, [decoder]).cases()
        return case

    def _one_run(self) -> Case:
        options = with_empty_cache(self.model, self._options) if self._decoder else self._options
        case = self._context.preparer.case(self.model, options, _ORIGINAL)
        case.workload.expected_file = ""  # Each candidate is held against the original.
        if names := self._options.study.only_outputs:
            case.only_outputs = [*names, *(pair.output for pair in case.workload.state)]
        return case

    def _original(self) -> Pair:
        """It also decides how the answers are judged."""
        timed = replace(self._generation(self._decoder), label=_ORIGINAL) if self._decoder else self._one_run()
        judged = self._one_run() if self._decoder and not timed.workload.generated else timed
        plan = Plan(cases=[judged, replace(judged)], groups=[], study=Study(pairs=[(0, 1)]))
        self._context.study.notes += with_quality(self._context, plan).study.notes
        return Pair(timed, judged)

    def _samples(self) -> list[dict[str, Value]]:
        """Generated ones have other seeds than the data that is measured."""
        workload = self.original.judged.workload
        if workload.script or not all(port.kind == "tensor" and not port.optional for port in self.model.inputs):
            return []
        if not workload.generated:
            sets = map_arrays(workload.file)
            return [sets[index] for index in self.split.calibrating] if self.split else sets[:_GENERATED_SAMPLES]
        inputs = self._options.inputs
        seeds = range(inputs.seed + 1, inputs.seed + 1 + _GENERATED_SAMPLES)
        variants = [replace(self._options, inputs=replace(inputs, seed=seed)) for seed in seeds]
        return [read_arrays(self._context.preparer.case(self.model, one, "").workload.file)[0] for one in variants]

    def _arguments(self, symptoms: Symptoms) -> dict[str, dict[str, object]]:
        """What the remedies need to know of this model."""
        config = self.model.config
        workload = self.original.timed.workload
        free_inputs = [port.name for port in self.model.inputs if not all(type(one) is int for one in port.shape or ())]
        model_type = config.model.get("model_type")
        static = {"op_types": _QUANTISED_IN_TRANSFORMERS} if symptoms.has_attention else {}
        return {
            "only-output": {"names": self.original.judged.only_outputs},
            "last-logits": {"output": self._decoder.step.logits.name if self._decoder else ""},
            "fix-dims": {"shapes": {name: info.shape for name, info in workload.inputs.items() if name in free_inputs}},
            "fuse-transformer": {
                "model_type": model_type if model_type in _TRANSFORMER_TYPES else "bert",
                "heads": config.decoder_number(*_HEADS_KEYS) or 0,
                "hidden_size": config.decoder_number(*_WIDTH_KEYS) or 0,
            },
            "int8-static": {**static},
            "int8-static-mixed": {**static},
        }

    def begin(self, diagnosis: Summary) -> Symptoms:
        original = self.original.timed
        samples = self._samples()
        arrays = {f"{number}/{name}": value for number, one in enumerate(samples) for name, value in one.items()}
        with writing_scratch(str(self.samples_file)):
            self.samples_file.write_bytes(npz_bytes(arrays))
        symptoms = Symptoms(
            traits=original.model.traits,
            findings={finding.code for finding in diagnosis.findings},
            shares={operator.op_type: operator.share for operator in diagnosis.cases[0].operators},
            is_on_cpu=original.session.provider == "cpu",
            has_one_free_shape=bool(original.workload.dims) and len(original.workload.sizes) == 1 and not self._decoder,
            can_calibrate=bool(samples),
        )
        keep = Path(self._options.study.keep).absolute() if self._options.study.keep else None
        arguments = self._arguments(symptoms)
        self.remedies = RemedyContext(original.model, self._context.scratch, arguments, self.samples_file, keep)
        return symptoms

    def _remedy_limit_s(self) -> float:
        budget = self._context.budget
        if budget.is_default:
            return _LONGEST_REMEDY_S + self.model.file.size_bytes / _REMEDY_BYTES_PER_S
        return max(budget.left_s, _LEAST_REMEDY_S)

    def _made_model(self, chain: Chain) -> Model:
        """It keeps the original's configuration, which does not lie beside it."""
        self._context.watcher.working(f"making {label_of(chain)}")
        path = self.remedies.make(chain, self._remedy_limit_s())
        model = self._context.preparer.model(path, self._options.session)
        original = self.original.timed.model
        file = replace(model.file, source=original.source, score_outputs=original.score_outputs)
        return model._replace(config=self.model.config, file=file)

    def _like_original(self, model: Model) -> Case:
        judged = self.original.judged
        return replace(judged, model=model.file, workload=replace(judged.workload, notes=[]))

    def judged_case(self, chain: Chain) -> Case:
        """Raises ModelError if it cannot be made. Not for a decoder that has no texts."""
        return replace(self._like_original(self._made_model(chain) if chain else self.model), label=label_of(chain))

    def _cases_of(self, model: Model) -> Pair:
        judged = self._like_original(model)
        if not self._decoder:
            return Pair(judged, judged)
        timed = self._generation(Decoder(model, None, None, self._options.sequence.state))
        if timed.workload.error:  # The original passed the same check, so the remedy is at fault.
            timed.workload.error = _FAILED_LOOP_CHECK
        return Pair(timed, timed if self.original.timed is self.original.judged else judged)

    def candidate(self, chain: Chain) -> Pair:
        """One that cannot be made has an error. Raises DoesNotApply."""
        try:
            cases = self._cases_of(self._made_model(chain))
        except (ScratchError, DoesNotApply):
            raise
        except OrtperfError as error:
            failed = replace(self.original.timed, workload=Workload(error=str(error)))
            cases = Pair(failed, failed)
        for case in cases:
            case.label = label_of(chain)
            case.recipe = _recipe(chain, self.remedies.program(chain, self._output, samples_beside(self._output)))
        return cases
