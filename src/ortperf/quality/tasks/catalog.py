"""The scorer of each task."""

from ortperf.quality.tasks import audio, classes, detection, embedding, language, scores, sequence, values
from ortperf.quality.tasks.interface import Scorer
from ortperf.schema.quality import TaskKind

SCORERS: dict[TaskKind, Scorer] = {
    "classes": classes.SCORER,
    "sequence": sequence.SCORER,
    "detection": detection.SCORER,
    "scores": scores.SCORER,
    "embedding": embedding.SCORER,
    "language": language.SCORER,
    "audio": audio.SCORER,
    "values": values.SCORER,
}
