"""The search for the nodes that spoil a case's answers, and for the causes: its steps, and what is said of them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ortperf.errors import cause_of
from ortperf.model.proto import pb
from ortperf.quality.causes import (
    batch_dependent,
    fp16_overflow,
    int8_saturation,
    optimizer_changes_output,
    shared_scale,
    training_mode,
)
from ortperf.quality.causes.evidence import Diagnosis
from ortperf.quality.culprits.ranking import rank
from ortperf.quality.graphs.error import NOISE, gap_between, tensor_error
from ortperf.quality.graphs.network import Network, Unsearchable, described, name_of
from ortperf.quality.graphs.subject import Subject, Values, paired_names
from ortperf.schema.causes import Cause, CauseCode, Culprit, Explanation

HIDDEN_DANGERS: tuple[CauseCode, ...] = ("fp16-overflow", "int8-saturation")

_SEARCHED_SETS = 3
_LEAST_GAP = 10 * NOISE
_LEAST_RUNTIME_GAP = 1e-3  # Sound optimisers and kernels may differ by less, through many layers.
_INPUT_ROUNDING = 0.01  # One model may take its inputs in 16 bits.
_LEAST_SHARE = 0.01
_MOST_CULPRITS = 10
_OTHERS_NAMED = 3
_STEADY_RATIO = 10  # Two runs of the base must be this much closer than the base and the case.


def _message(diagnoses: Sequence[Diagnosis]) -> str:
    """The first in full, and the other nodes that need the same cure."""
    first = diagnoses[0]
    alike = [one for one in diagnoses if one.cure == first.cure]
    others = [f"'{name}'" for name in list(dict.fromkeys(name_of(one.node) for one in alike))[1:]]
    more = f" and {len(others) - _OTHERS_NAMED:,} more" if len(others) > _OTHERS_NAMED else ""
    also = f" The same holds at {', '.join(others[:_OTHERS_NAMED])}{more}." if others else ""
    return f"{first.evidence}{also} {first.cure}"


class Findings:
    """What the steps have found so far."""

    def __init__(self) -> None:
        self.shares: list[tuple[pb.NodeProto, float]] = []
        self.diagnoses: list[Diagnosis] = []
        self.notes: list[str] = []

    @contextlib.contextmanager
    def attempt(self, what_failed: str) -> Iterator[None]:
        """An explanation is an extra, so no model and no failure may cost the user the result that it explains."""
        try:
            with np.errstate(all="ignore"):
                yield
        except Exception as error:
            reason = cause_of(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            self.notes.append(f"{what_failed}: {reason}.")

    def _culprits(self) -> list[Culprit]:
        """A node that has a cause is listed even if it adds no error on this machine."""
        first_diagnoses = {name_of(one.node): one for one in reversed(self.diagnoses)}
        shares = {name_of(node): share for node, share in self.shares}
        ranked = [node for node, share in self.shares[:_MOST_CULPRITS] if share >= _LEAST_SHARE]
        nodes = {name_of(node): node for node in [*ranked, *(one.node for one in self.diagnoses[:_MOST_CULPRITS])]}
        culprits = [
            Culprit(
                node=name,
                op=node.op_type,
                share=shares.get(name, 0.0),
                finding=first_diagnoses[name].code if name in first_diagnoses else None,
            )
            for name, node in nodes.items()
        ]
        return sorted(culprits, key=lambda culprit: -culprit.share)

    def explanation(self) -> Explanation:
        """Each cause is given once."""
        by_code: dict[CauseCode, list[Diagnosis]] = {}
        for diagnosis in self.diagnoses:
            by_code.setdefault(diagnosis.code, []).append(diagnosis)
        causes = [Cause(code=code, message=_message(found)) for code, found in by_code.items()]
        return Explanation(culprits=self._culprits(), causes=causes, notes=self.notes)


def file_diagnoses(base: Network | None, case: Network) -> list[Diagnosis]:
    return [*training_mode.from_file(base, case), *shared_scale.from_file(base, case)]


def find_hidden_dangers(findings: Findings, base: Subject, case: Subject) -> None:
    """Those that spoil the answers on other hardware, whatever they are on this."""
    with findings.attempt(f"{case.label} was not checked for float16 overflow"):
        findings.diagnoses += fp16_overflow.find(base, case)
    with findings.attempt(f"{case.label} was not checked for int8 saturation"):
        findings.diagnoses += int8_saturation.find(base, case)


def _has_same_data(base: Subject, case: Subject) -> bool:
    names = paired_names(base.outline.inputs, case.outline.inputs)
    return len(base.feeds) == len(case.feeds) and all(
        tensor_error(theirs.get(other), ours.get(name)) < _INPUT_ROUNDING
        for ours, theirs in zip(base.feeds[:_SEARCHED_SETS], case.feeds, strict=False)
        for name, other in names.items()
    )


def _is_degenerate(answers: Sequence[Values]) -> bool:
    arrays = [value for one in answers for value in one.values() if isinstance(value, np.ndarray)]
    floats = [array for array in arrays if array.dtype.kind == "f"]
    return bool(floats) and (any(np.isnan(array).any() for array in floats) or not any(map(np.any, floats)))


def _blame_optimiser(findings: Findings, sides: Sequence[tuple[Subject, Sequence[Values]]], gap: float) -> bool:
    """Each side comes with the other's answers."""
    for subject, other_answers in sides:
        with findings.attempt(f"The graph optimisers of {subject.label} were not checked"):
            if found := optimizer_changes_output.find(subject, other_answers, gap):
                findings.diagnoses.append(found)
                findings.shares = [(found.node, 1.0)]
                return True
    return False


def _blame_batch_size(findings: Findings, base: Subject, case: Subject, is_same_file: bool) -> None:
    has_other_batch = is_same_file and batch_dependent.batch_size(base) != batch_dependent.batch_size(case)
    found = has_other_batch and batch_dependent.against_itself(max(base, case, key=batch_dependent.batch_size))
    if not found:
        raise Unsearchable("the two cases are not fed the same data")
    findings.diagnoses.append(found)


def _blame_kernel(findings: Findings, base: Subject, case: Subject, node: pb.NodeProto, is_broken: bool) -> None:
    """Unless the case's outputs are plainly broken, nothing tells which side is right."""
    evidence = (
        f"From the same inputs, {described(node)} gives other values in {case.label} than in {base.label}. "
        "The file is the same, so the difference lies in the kernel that runs this node."
    )
    if not is_broken:
        findings.notes.append(evidence)
        return
    other_cure = ", or quantise with another block size" if node.op_type == "MatMulNBits" else ""
    cure = f"Use {base.label}{other_cure}."
    findings.diagnoses.append(Diagnosis("faulty-kernel", node, evidence, cure))


def find_culprits(
    findings: Findings, base: Subject, case: Subject, is_same_file: bool, working: Callable[[str], None]
) -> None:
    """Raises Unsearchable, or the error of a run that fails."""
    if not _has_same_data(base, case):
        _blame_batch_size(findings, base, case, is_same_file)
        return
    if not paired_names(base.outline.outputs, case.outline.outputs):
        raise Unsearchable("the models have no output in common")
    feeds = base.feeds[:_SEARCHED_SETS]
    *answers, repeated = base.answers([*feeds, feeds[0]])
    case_answers = case.answers(case.feeds[:_SEARCHED_SETS])
    is_reversed = is_same_file and _is_degenerate(answers) and not _is_degenerate(case_answers)
    if is_reversed:  # The sound side is the reference.
        base, case, answers, case_answers = case, base, case_answers, answers
    gap = gap_between(case_answers, answers)
    if gap < _LEAST_GAP:
        raise Unsearchable("the outputs agree on the data sets that were searched")
    if not is_reversed and gap_between([repeated], answers[:1]) * _STEADY_RATIO > gap:
        raise Unsearchable(f"the answers of {base.label} change from run to run")
    working(f"Trying {case.label} without graph optimisation")
    sides = [(case, answers), (base, case_answers)]
    has_saturation = any(one.code == "int8-saturation" for one in findings.diagnoses)  # Only fused kernels saturate.
    may_be_runtime = gap >= _LEAST_RUNTIME_GAP and not has_saturation
    if may_be_runtime and _blame_optimiser(findings, sides if is_same_file else sides[:1], gap):
        return
    ranking = rank(base, case, answers, case_answers, working)
    findings.shares = ranking.shares
    findings.notes += ranking.notes
    findings.diagnoses += ranking.diagnoses
    if not ranking.shares:
        return
    worst = ranking.shares[0][0]
    if is_same_file and may_be_runtime and not findings.diagnoses:
        _blame_kernel(findings, base, case, worst, _is_degenerate(case_answers) and not _is_degenerate(answers))
    with findings.attempt(f"{case.label} was not checked for answers that depend on the batch"):
        if found := batch_dependent.against_base(base, case, worst):
            # The batch is then the reason why a scale is too coarse.
            findings.diagnoses = [one for one in findings.diagnoses if one not in ranking.diagnoses] + [found]
