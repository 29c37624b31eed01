"""Finds the outputs that hold class scores or logits, for which the top class is worth comparing."""

import re

from ortperf.model.proto import pb

_SCORE_NAME = re.compile(r"logit|score|prob|softmax|posterior", re.IGNORECASE)
_OTHER_NAME = re.compile(r"embed|hidden|feature|latent|pool|present|state|cache|attention|box", re.IGNORECASE)
_SCORE_OPERATORS = ("Softmax", "LogSoftmax", "ZipMap", "LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
# An output with a row for each item that comes straight from one of these is a classifier's head.
_HEAD_OPERATORS = ("Gemm", "MatMul", "QGemm", "QLinearMatMul", "MatMulInteger", "MatMulNBits")
# These keep the place of the highest score, or are the last touches to a head.
_PASSING_OPERATORS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Sigmoid", "Normalizer")
_QUANTISING_OPERATORS = ("QuantizeLinear", "DequantizeLinear")


def _origin(graph: pb.GraphProto, producers: dict[str, pb.NodeProto], name: str) -> str:
    """The operator that computes a value, seen through casts, reshapes and a bias."""
    constants = {tensor.name for tensor in graph.initializer}
    for _ in graph.node:  # Bounded, since a damaged graph may have a cycle.
        node = producers.get(name)
        if node is None:
            break
        variables = [value for value in node.input if value not in constants]
        is_bias = node.op_type == "Add" and len(variables) == 1
        if not variables or not (is_bias or node.op_type in _PASSING_OPERATORS + _QUANTISING_OPERATORS):
            return str(node.op_type)
        name = variables[0]
    return ""


def score_outputs(graph: pb.GraphProto) -> list[str]:
    """A name that says what the output is decides. Otherwise the operator that makes it does."""
    producers = {name: node for node in graph.node for name in node.output}
    names = []
    for output in graph.output:
        if _SCORE_NAME.search(output.name):
            names.append(output.name)
        elif not _OTHER_NAME.search(output.name):
            origin = _origin(graph, producers, output.name)
            is_matrix = len(output.type.tensor_type.shape.dim) == 2
            if origin in _SCORE_OPERATORS or (origin in _HEAD_OPERATORS and is_matrix):
                names.append(output.name)
    return names
