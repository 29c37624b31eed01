"""Finds the outputs that feed inputs of the next run. ONNX does not record that, so it is gathered from evidence.

Equal shapes alone are no evidence: a denoiser's output has its input's shape.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from ortperf.errors import UsageError, unknown_name
from ortperf.model.config import Config, section
from ortperf.model.graph import Graph, Use
from ortperf.runtime.ports import Port, is_float
from ortperf.schema.script import StatePair

# Words that say which side of a run a value is on.
_TIME_WORDS = {"past", "present", "new", "next", "prev", "previous", "old", "updated", "initial", "final", "n"}
_SIDE_WORDS = {"in", "out", "input", "output", "inputs", "outputs"}
_STATE_WORD = re.compile(
    r"cache[sd]?|states?|hidden|cell|mem|memory|mems|keys?|values?|kv|context|buffer|history|[hc][xn]?"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_RECURRENT_STATE = re.compile(r"([hc])_?[0nx]", re.IGNORECASE)  # PyTorch's h0 and hn.

# For each operator that keeps a state, the output that follows from the input at each position.
_STATE_SLOTS = {
    "GroupQueryAttention": {3: 1, 4: 2},
    "SparseAttention": {3: 1, 4: 2},
    "MultiHeadAttention": {6: 1, 7: 2},
    "DecoderMaskedMultiHeadAttention": {5: 1, 6: 2},
    "Attention": {4: 1, 5: 2},
    "QAttention": {8: 1},
    "TensorScatter": {0: 0},
    "LSTM": {5: 1, 6: 2},
    "GRU": {5: 1},
    "RNN": {5: 1},
}
_MOVING_OPERATORS = (
    "Identity", "Cast", "Concat", "Slice", "Split", "Gather", "Squeeze", "Unsqueeze", "Reshape", "Transpose",
)  # fmt: skip


def _words(name: str) -> list[str]:
    if recurrent := _RECURRENT_STATE.fullmatch(name):
        return [recurrent[1].lower()]
    name = re.sub(r"(past|present)_key_values(?=[._]\d)", r"\1", name)
    return [word.lower() for word in _WORD.findall(name)]


def _stem(name: str) -> tuple[str, ...]:
    """A name without the words that say which side it is on."""
    return tuple(word for word in _words(name) if word not in _TIME_WORDS | _SIDE_WORDS)


def _can_feed(output: Port, target: Port) -> bool:
    return output.kind == target.kind and output.dtype == target.dtype


def _is_named_as_state(output: Port, target: Port, is_first_input: bool) -> bool:
    """`image_in` and `image_out` share a stem too."""
    words = {*_words(output.name), *_words(target.name)}
    if words & _TIME_WORDS or any(map(_STATE_WORD.fullmatch, words)):
        return True
    return not is_first_input and not set(_words(target.name)) & _SIDE_WORDS


def pairs_by_name(inputs: list[Port], outputs: list[Port]) -> Iterator[StatePair]:
    outputs_by_stem = defaultdict(list)
    for output in outputs:
        outputs_by_stem[_stem(output.name)].append(output)
    for position, target in enumerate(inputs):
        stem = _stem(target.name)
        is_numbered_only = all(word.isdecimal() for word in stem)
        if is_numbered_only and not set(_words(target.name)) & _TIME_WORDS:
            continue
        for output in outputs_by_stem[stem]:
            if _can_feed(output, target) and _is_named_as_state(output, target, position == 0):
                yield StatePair(output=output.name, input=target.name, reason="their names")


def _pairs_by_pattern(output_pattern: str, input_pattern: str, outputs: list[Port]) -> Iterator[tuple[str, str]]:
    """What each * matches in an output's name takes the place of a * in the input's."""
    expression = "(.*)".join(map(re.escape, output_pattern.split("*")))
    for output in outputs:
        if match := re.fullmatch(expression, output.name):
            name = input_pattern
            for part in match.groups():
                name = name.replace("*", part, 1)
            yield output.name, name


def _given_pairs(given: Mapping[str, str], inputs: list[Port], outputs: list[Port]) -> Iterator[StatePair]:
    input_by_name = {port.name: port for port in inputs}
    output_by_name = {port.name: port for port in outputs}
    fed: set[str] = set()
    for output_pattern, input_pattern in given.items():
        matches = list(_pairs_by_pattern(output_pattern, input_pattern, outputs))
        if not matches:
            raise UsageError(f"--state OUT=IN: {unknown_name('output', output_pattern, output_by_name)}")
        for output, name in matches:
            if name not in input_by_name:
                raise UsageError(f"--state OUT=IN: {unknown_name('input', name, input_by_name)}")
            if name in fed:
                raise UsageError(f"--state gives the input '{name}' two outputs.")
            if not _can_feed(output_by_name[output], input_by_name[name]):
                types = f"{output_by_name[output].type} and {input_by_name[name].type}"
                raise UsageError(f"--state: '{output}' cannot feed '{name}', since they hold {types}.")
            fed.add(name)
            yield StatePair(output=output, input=name, reason="--state")


def _pairs_in_config(config: Config, inputs: list[Port], outputs: list[Port]) -> Iterator[StatePair]:
    decoder = section(config.genai, "decoder")
    output_patterns = section(decoder, "outputs")
    input_names = {port.name for port in inputs}
    for key, input_pattern in section(decoder, "inputs").items():
        output_pattern = output_patterns.get(key.replace("past", "present")) if "past" in key else None
        if isinstance(output_pattern, str) and isinstance(input_pattern, str):
            patterns = output_pattern.replace("%d", "*"), input_pattern.replace("%d", "*")
            for output, name in _pairs_by_pattern(*patterns, outputs):
                if name in input_names:
                    yield StatePair(output=output, input=name, reason="genai_config.json")


def _outputs_holding(graph: Graph, value: str) -> list[str]:
    """The model's outputs to which a value is only moved, nearest first."""
    moves = [
        use for use in graph.uses(value) if use.node.op in _MOVING_OPERATORS and use.passes_only(*_MOVING_OPERATORS)
    ]
    carrying = [use for use in moves if use.position == 0 or use.node.op == "Concat"]
    names = [value, *(name for use in carrying for name in use.node.outputs)]
    return [name for name in names if name in graph.main.outputs]


def _continuation(graph: Graph, use: Use) -> tuple[str, str] | None:
    """The value in which a use of a state goes on, and how."""
    node = use.node
    if not use.passes_only(*_MOVING_OPERATORS) or use.passes_any("Concat"):
        return None
    if use.place == ("Concat", 0) and node.input(1) and graph.constant(node.input(1)).shape is None:
        return node.outputs[0], "the output is the input with more appended"
    slot = _STATE_SLOTS.get(node.op, {}).get(use.position)
    if slot is not None and slot < len(node.outputs):
        return node.outputs[slot], f"they are the state of {node.op}"
    return None


def _pairs_by_structure(graph: Graph, inputs: list[Port], outputs: list[Port]) -> Iterator[StatePair]:
    output_by_name = {port.name: port for port in outputs}
    for target in inputs:
        if not is_float(target.dtype):
            continue
        for use in graph.uses(target.name):
            value, reason = _continuation(graph, use) or ("", "")
            for name in _outputs_holding(graph, value) if value else []:
                if _can_feed(output_by_name[name], target):
                    yield StatePair(output=name, input=target.name, reason=reason)


def find_state(
    graph: Graph, inputs: list[Port], outputs: list[Port], config: Config, given: Mapping[str, str]
) -> list[StatePair]:
    """One to one, in the order of the inputs. The earlier kind of evidence wins."""
    pair_by_input: dict[str, StatePair] = {}
    taken_outputs: set[str] = set()

    def take(pairs: Iterator[StatePair]) -> None:
        for pair in pairs:
            if pair.input not in pair_by_input and pair.output not in taken_outputs:
                pair_by_input[pair.input] = pair
                taken_outputs.add(pair.output)

    take(_given_pairs(given, inputs, outputs))
    if any(len(port.shape or ()) > 2 for port in inputs[1:]):  # Without a cache, the file is not worth fetching.
        take(_pairs_in_config(config, inputs, outputs))
    take(pairs_by_name(inputs, outputs))
    take(_pairs_by_structure(graph, [port for port in inputs if port.name not in pair_by_input], outputs))
    # A model with state also takes something new, and gives something else back.
    if not given and (len(pair_by_input) == len(inputs) or len(taken_outputs) == len(outputs)):
        return []
    return [pair_by_input[port.name] for port in inputs if port.name in pair_by_input]
