"""Learns how a decoder's state behaves by trying it, and checks the loop before anything is timed."""

from typing import NamedTuple

import numpy as np

from ortperf.engine.dry_run import DryRun, DryRunner
from ortperf.engine.runners.interface import WorkerLost
from ortperf.errors import InputError, RuntimeFailure
from ortperf.inputs.decoders.decoder import NO_STATE_ADVICE, Decoder, StateLayout
from ortperf.inputs.decoders.script import LOGITS, Sequences, Wiring, state_of_encoder, write_program
from ortperf.model.graph import every_node
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import byte_count

_PREFILLED = 5
_DECODED = 3  # Two or more, so that the later steps' own outputs are fed back.
CHECKED_LENGTH = _PREFILLED + _DECODED + 1  # Every generation ends on a token that it is not given.

# The error of the loop may be this share of the error that a wrong cache gives. Rounding sets the limit.
_FLOAT32_SHARE = 0.02
_HALF_SHARE = 0.15
_QUANTISED_SHARE = 0.5  # Activations may be quantised by the range of a whole step, which differs with its length.
_QUANTISING_OPERATORS = (
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "QuantizeLinear",
    "MatMulNBits",
    "QAttention",
)
_ROUNDING = 1e-5  # Of the logits' spread. A smaller difference is none.


class LoopCheck(NamedTuple):
    wiring: Wiring
    verified: bool | None  # None where the model allows no check.
    cache_bytes_per_token: int | None
    error: str | None = None  # Why the loop must not be timed.
    doubt: str | None = None  # Why a check that was made could not tell.


def _distance(logits: Array, reference: Array) -> float:
    """Relative to the spread of the reference. Infinite if either is not finite."""
    with np.errstate(all="ignore"):
        distance = float(np.linalg.norm(logits - reference) / (np.linalg.norm(reference - reference.mean()) or 1))
    return distance if np.isfinite(distance) else np.inf


def _last_logits(dry_run: DryRun) -> Array:
    return np.asarray(dry_run.results[-1][LOGITS], float)


class LoopChecker:
    """`given` holds CHECKED_LENGTH tokens in each row, and `other_tokens` as many different ones."""

    def __init__(
        self,
        dry_runner: DryRunner,
        decoder: Decoder,
        layouts: list[StateLayout],
        given: Sequences,
        other_tokens: Array,
        on_cpu: bool,
    ) -> None:
        self._dry_runner = dry_runner
        self._decoder = decoder
        self._layouts = layouts
        self._given = given
        self._other_tokens = other_tokens
        self._on_cpu = on_cpu

    def _play(
        self, wiring: Wiring, prefilled: int, decoded: int, tokens: Array | None = None, all_positions: bool = False
    ) -> DryRun:
        tokens = self._given.tokens if tokens is None else tokens
        given = self._given._replace(tokens=tokens[:, : prefilled + decoded + 1], prompt_length=prefilled)
        script, sets = write_program(self._decoder, self._layouts, wiring, given)
        return self._dry_runner.run(script, sets, decoded + 1, all_positions)

    def _first_wiring(self) -> tuple[Wiring, DryRun]:
        """Finds a head size on which two steps run."""
        has_free_head = any("head" in layout.sizes for layout in self._layouts)
        errors = []
        for head_size in self._decoder.head_sizes() if has_free_head else [0]:
            wiring = Wiring(head_size, in_place=False, constants=state_of_encoder(self._decoder))
            try:
                return wiring, self._play(wiring, _PREFILLED, 1)
            except WorkerLost:
                raise
            except RuntimeFailure as error:
                errors.append(error)
        raise RuntimeFailure(
            f"The loop of {self._decoder.source} does not run. 'ortperf inputs' shows which outputs feed which inputs, "
            f"and --state OUT=IN changes that.\nThe runtime said: {errors[0]}"
        )

    def _classify(self, wiring: Wiring, dry_run: DryRun) -> tuple[Wiring, int]:
        """Tells state that grows or stays from the placeholders of constant state. Returns the bytes a token adds."""
        before, after = (
            {name.removeprefix("state/"): shape for name, shape in step.items()} for step in dry_run.state_shapes
        )
        constants = set(wiring.constants)
        added_bytes = 0
        for port in self._decoder.step.state_inputs:
            growth = byte_count(port.dtype, after[port.name]) - byte_count(port.dtype, before[port.name])
            if growth < 0:
                constants.add(port.name)
            added_bytes += max(0, growth)
        vocabulary = _last_logits(dry_run).shape[-1]
        wiring = wiring._replace(constants=frozenset(constants), vocabulary=vocabulary)
        return wiring, added_bytes // len(self._given.tokens)

    def _allowed_share(self) -> float:
        step = self._decoder.step
        if any(node.op in _QUANTISING_OPERATORS for node in every_node(step.graph.main.nodes)):
            return _QUANTISED_SHARE
        is_float32 = all(port.dtype not in ("float16", "bfloat16") for port in [step.logits, *step.state_inputs])
        return _FLOAT32_SHARE if is_float32 and self._on_cpu else _HALF_SHARE  # A GPU may round float32 to TF32.

    def _judge(self, wiring: Wiring) -> tuple[bool | None, str | None]:
        """Decoding must give the logits that reading all the tokens at once gives. The control has a wrong cache."""
        reference = _last_logits(self._play(wiring, _PREFILLED + _DECODED, 0))
        if not np.isfinite(reference).all():
            return False, f"The logits of {self._decoder.source} hold NaN or infinity, so its loop cannot be checked."
        other_start = np.hstack([self._other_tokens[:, :_PREFILLED], self._given.tokens[:, _PREFILLED:]])
        control = _distance(_last_logits(self._play(wiring, _PREFILLED + _DECODED, 0, other_start)), reference)
        if self._decoder.takes_one_token:  # It reads a prompt by this very loop, so there is nothing to hold that to.
            return (
                (None, None) if control > _ROUNDING else (False, self._failure("Its logits ignore the earlier tokens"))
            )
        error = _distance(_last_logits(self._play(wiring, _PREFILLED, _DECODED)), reference)
        if error <= max(_ROUNDING, self._allowed_share() * control):
            return True if control > _ROUNDING else None, None
        return False, self._failure(
            f"Decoding token by token gives other logits than reading the same tokens at once: "
            f"the error is {error:.2g}, and a wrong cache gives {control:.2g}"
        )

    def _failure(self, evidence: str) -> str:
        return (
            f"The loop of {self._decoder.source} failed its check, so nothing was timed. {evidence}. "
            "'ortperf inputs' shows which outputs feed which inputs, and --state OUT=IN changes that."
        )

    def _check_without_cache(self, wiring: Wiring) -> LoopCheck:
        """In a decoder, no position's logits depend on later tokens."""
        other_end = np.hstack([self._given.tokens[:, :_PREFILLED], self._other_tokens[:, _PREFILLED:]])
        logits, other_logits = (
            _last_logits(self._play(wiring, _PREFILLED + _DECODED, 0, tokens, all_positions=True))
            for tokens in (self._given.tokens, other_end)
        )
        if logits.shape[1] == 1:  # It gives only the last position's.
            return LoopCheck(wiring, None, None)
        error = _distance(other_logits[:, :_PREFILLED], logits[:, :_PREFILLED])
        control = _distance(other_logits[:, _PREFILLED:], logits[:, _PREFILLED:])
        if error > max(_ROUNDING, self._allowed_share() * control / _PREFILLED):
            raise InputError(
                f"{self._decoder.source} has no state, and looks ahead, so it is no decoder. {NO_STATE_ADVICE}"
            )
        return LoopCheck(wiring, True, None)

    def _may_be_rounding(self, wiring: Wiring) -> bool:
        """A quantised model has no bound on its rounding. But a pairing that the user chose is to be shown right."""
        if self._allowed_share() != _QUANTISED_SHARE or self._decoder.has_given_state:
            return False
        other_start = np.hstack([self._other_tokens[:, :_PREFILLED], self._given.tokens[:, _PREFILLED:]])
        logits = _last_logits(self._play(wiring, _PREFILLED, _DECODED))
        other_logits = _last_logits(self._play(wiring, _PREFILLED, _DECODED, other_start))
        return _ROUNDING < _distance(other_logits, logits) < np.inf

    def _works_in_place(self, wiring: Wiring) -> bool:
        """Not every provider's kernel can write into its own input."""
        if not any(map(self._decoder.is_updated_in_place, self._decoder.state)):
            return False
        try:
            return bool(self._judge(wiring._replace(in_place=True))[0])
        except WorkerLost:
            raise
        except RuntimeFailure:
            return False

    def check(self) -> LoopCheck:
        wiring, cache_bytes = self._classify(*self._first_wiring())
        if not self._decoder.state:
            return self._check_without_cache(wiring)
        if self._works_in_place(wiring):
            return LoopCheck(wiring._replace(in_place=True), True, cache_bytes)
        verified, error = self._judge(wiring)
        if error and self._may_be_rounding(wiring):
            doubt = "quantising moves its logits too much to tell. To see whether its text makes sense, give --greedy"
            return LoopCheck(wiring, None, cache_bytes, doubt=doubt)
        return LoopCheck(wiring, verified, cache_bytes, error)
