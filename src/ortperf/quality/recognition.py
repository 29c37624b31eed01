"""Tells what each output of a model means, from its graph, its names and the files beside it."""

import ast
import contextlib
import re
from collections.abc import Collection, Mapping

from ortperf.errors import unknown_name
from ortperf.model import config
from ortperf.model.graph import Graph, Node, every_node
from ortperf.model.load import Model
from ortperf.runtime.ports import Port, is_float
from ortperf.schema.quality import Task, TaskKind

ALL_OUTPUTS = ""  # The key of a --task that names no output.

_LOGITS_NAME = re.compile(r"logit|prob|softmax|posterior", re.IGNORECASE)
_LABEL_NAME = re.compile(r"label|class", re.IGNORECASE)
_EMBEDDING_NAME = re.compile(r"embed|hidden_state|pool", re.IGNORECASE)
_AUDIO_NAME = re.compile(r"audio|wav(e|eform)?s?\b|speech", re.IGNORECASE)
_TEXT_NAME = re.compile(r"text|transcri", re.IGNORECASE)
_TOKENS_NAME = re.compile(r"input_ids|tokens", re.IGNORECASE)
_CAUSAL_ARCHITECTURE = re.compile("CausalLM|LMHead")
_SOFTMAXES = ("Softmax", "LogSoftmax")
_CLASSIFIERS = ("ZipMap", "LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
_CLASS_ATTRIBUTES = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
# These only move values about, or round them.
_PASSING = (
    "Identity",
    "Cast",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "QuantizeLinear",
    "DequantizeLinear",
)
_BESIDE_BOXES = {"pose": "keypoints", "segment": "masks"}  # By the task in Ultralytics' metadata.
_MOST_PASSED = 20
_IMAGENET_CLASSES = (1000, 1001)


class _Recogniser:
    def __init__(self, model: Model, state_outputs: Collection[str], class_labels: int) -> None:
        self._model = model
        self._graph = Graph(model.proto)
        self._settings = model.config.model
        self._architectures = " ".join(map(str, self._settings.get("architectures") or ()))
        self._is_multi_label = self._settings.get("problem_type") == "multi_label_classification"
        self._has_state = bool(state_outputs)
        has_one_answer = sum(port.name not in state_outputs for port in model.outputs) == 1
        self._class_labels = class_labels if has_one_answer else 0  # Of several, any may be the labelled one.
        self._tokens = self._input_named(_TOKENS_NAME)
        self._boxes = next((port.name for port in model.outputs if port.name == "pred_boxes"), None)

    def _input_named(self, pattern: str | re.Pattern[str]) -> str | None:
        return next((port.name for port in self._model.inputs if re.search(pattern, port.name)), None)

    def _origin(self, name: str) -> Node | None:
        node = self._graph.producers.get(name)
        for _ in range(_MOST_PASSED):
            if node is None or node.op not in _PASSING:
                break
            node = self._graph.producers.get(node.input(0))
        return node

    def _comes_from(self, name: str, *ops: str) -> bool:
        origin = self._origin(name)
        return origin is not None and origin.op in ops

    def _holds_sigmoid(self, name: str) -> bool:
        origin = self._origin(name)
        parts = origin.inputs if origin and origin.op == "Concat" else [name]
        return any(self._comes_from(part, "Sigmoid", "QLinearSigmoid") for part in parts)

    def _class_names(self) -> list[str]:
        for node in every_node(self._graph.main.nodes):
            for names in filter(None, map(node.get, _CLASS_ATTRIBUTES)):
                return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names]
        names = self._settings.get("id2label") or self._settings.get("label_names")
        with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError):  # Ultralytics writes Python.
            names = names or ast.literal_eval(self._model.metadata.get("names", ""))
        if isinstance(names, Mapping):
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(number), number) for number in range(len(names))]
        return list(map(str, names)) if isinstance(names, list) else []

    def _symbols(self) -> tuple[list[str], int] | None:
        """The symbols of a CTC output, and the number of its blank."""
        if characters := self._model.metadata.get("character"):  # PaddleOCR's.
            return ["", *characters.splitlines(), " "], 0
        if "CTC" not in self._architectures:
            return None
        numbers = {symbol: at for symbol, at in self._model.config.read(config.VOCABULARY).items() if type(at) is int}
        return sorted(numbers, key=numbers.__getitem__), config.size_in(self._settings, "pad_token_id") or 0

    def _is_classifier_head(self, port: Port) -> bool:
        """A dense layer may as well give quantities or an embedding, so something else must say that it classifies."""
        width = port.shape[-1] if port.shape else None
        counts = (len(self._class_names()), self._settings.get("num_classes"))
        sees = any(len(one.shape or ()) == 4 for one in self._model.inputs)
        is_told = width in counts or (sees and width in _IMAGENET_CLASSES) or self._class_labels > 0
        return port.name in self._model.file.score_outputs and is_told

    def kind_of(self, port: Port) -> TaskKind | None:
        """None where nothing tells."""
        name = port.name
        rank = None if port.shape is None else len(port.shape)
        if port.kind != "tensor":
            return "classes" if self._comes_from(name, "ZipMap") else None
        if not is_float(port.dtype):
            if port.dtype == "string" and _TEXT_NAME.search(name):
                return "sequence"
            is_per_example = port.shape is None or all(size == 1 for size in port.shape[1:])
            is_label = self._comes_from(name, "ArgMax", *_CLASSIFIERS) or _LABEL_NAME.search(name)
            return "classes" if is_per_example and is_label else "values"
        if self._boxes and name in ("logits", self._boxes):
            return "detection" if name == "logits" else "ignore"
        if rank == 3 and "names" in self._model.metadata and self._model.metadata.get("task") != "obb":
            return "detection"
        is_lone_number = bool(port.shape) and port.shape is not None and (port.shape[-1] == 1 or rank == 1)
        holds_logits = _LOGITS_NAME.search(name) or self._comes_from(name, *_SOFTMAXES, *_CLASSIFIERS)
        is_sigmoid = self._holds_sigmoid(name)
        if is_lone_number and rank in (1, 2) and 0 < self._class_labels <= 2 and (holds_logits or is_sigmoid):
            return "classes"
        if is_sigmoid or (holds_logits and self._is_multi_label):
            return "scores"
        if holds_logits and rank == 3:
            is_decoder = self._tokens and (self._has_state or _CAUSAL_ARCHITECTURE.search(self._architectures))
            return "language" if is_decoder else "sequence"
        if (holds_logits or self._is_classifier_head(port)) and rank in (None, 2) and not is_lone_number:
            return "classes"
        if _EMBEDDING_NAME.search(name) and rank in (None, 2, 3) and not is_lone_number:
            return "embedding"
        makes_sound = self._comes_from(name, "Tanh") and self._input_named("^scales$")
        if _AUDIO_NAME.search(name) or makes_sound:
            return "audio"
        return None

    def _joined_axis(self, port: Port) -> int | None:
        origin = self._origin(port.name)
        if origin is None or origin.op != "Concat":
            return None
        axis: int = origin.get("axis", 1)
        return max(0, axis % max(1, len(port.shape or (0, 0))) - 1)

    def task_of(self, port: Port, kind: TaskKind | None, is_given: bool) -> Task:
        task = Task(kind=kind or "values", is_known=kind is not None, mask=self._input_named("attention_mask"))
        width = port.shape[-1] if port.shape and len(port.shape) > 1 and is_float(port.dtype) else None
        match task.kind:
            case "classes":
                task.classes = self._class_names()
                task.class_count = max(2, width) if isinstance(width, int) else None
                task.gives_label = port.kind == "tensor" and not is_float(port.dtype)
                task.is_probability = self._holds_sigmoid(port.name)
                if task.class_count not in (None, len(task.classes)):
                    task.classes = []
            case "sequence":
                task.classes, task.blank = self._symbols() or (self._class_names(), None)
                if task.blank is None and not self._tokens and is_float(port.dtype) and not task.classes:
                    task.blank = 0  # Positions that are no tokens are frames, which CTC joins.
            case "detection":
                task.classes = self._class_names()
                task.boxes = self._boxes
                task.left_out = None if is_given else _BESIDE_BOXES.get(self._model.metadata.get("task", ""))
            case "embedding":
                pooling = self._model.config.read(config.POOLING)
                if pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode_lasttoken"):
                    task.pooling = "first" if pooling.get("pooling_mode_cls_token") else "last"
            case "language":
                task.tokens = self._tokens
            case "scores" | "values":
                task.joined_axis = self._joined_axis(port)
                task.holds_logits = "logit" in port.name.lower() and not self._holds_sigmoid(port.name)
        return task


def recognise_tasks(
    model: Model, given: Mapping[str, TaskKind], state_outputs: Collection[str] = (), class_labels: int = 0
) -> dict[str, Task]:
    """By output, without those to ignore. A task given for no output is for those that suit it, or the first.

    `class_labels` counts the different labels, if those look like classes.
    """
    ports = [port for port in model.outputs if port.name not in state_outputs]
    for name in given.keys() - {ALL_OUTPUTS, *(port.name for port in model.outputs)}:
        raise unknown_name("output", name, [port.name for port in ports])
    recogniser = _Recogniser(model, state_outputs, class_labels)
    kinds = {port.name: recogniser.kind_of(port) for port in ports}
    if kind := given.get(ALL_OUTPUTS):
        free = [name for name in kinds if name not in given]
        suited = free if kind in ("values", "ignore") else [name for name in free if kinds[name] == kind] or free[:1]
        kinds |= dict.fromkeys(suited, kind)
    kinds |= {name: kind for name, kind in given.items() if name in kinds}
    return {
        port.name: recogniser.task_of(port, kinds[port.name], is_given=bool({port.name, ALL_OUTPUTS} & given.keys()))
        for port in ports
        if kinds[port.name] != "ignore"
    }
