"""Saves the winner, with the samples that it was calibrated on and the files that describe it."""

import json
import re
import zipfile
from pathlib import Path

from ortperf.errors import ResultFileError, UsageError
from ortperf.files import copy_atomically, write_atomically
from ortperf.model import config
from ortperf.model.load import Model
from ortperf.model.save import save_model_as
from ortperf.planning.context import Context
from ortperf.remedies.catalog import REMEDIES
from ortperf.schema.plan import Case
from ortperf.units import in_words

# Other libraries read these. They are copied only if they are on this machine already.
_FURTHER_FILES = (
    config.VOCABULARY,
    config.POOLING,
    "added_tokens.json",
    "chat_template.jinja",
    "merges.txt",
    "sentence_bert_config.json",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.model",
    "vocab.txt",
)


def samples_beside(output: Path) -> Path:
    """Where the data that a model was calibrated on is saved."""
    return output.with_suffix(".samples.npz")


def _holds_samples(path: Path) -> bool:
    """Whether an earlier optimisation wrote this file. It names each array by the number of its data set."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return all(re.match(r"\d+/", name) for name in archive.namelist())


def reserve_output(context: Context, output: Path) -> None:
    """Raises now what saving would raise."""
    if output.suffix.lower() != ".onnx":
        raise UsageError(f"--output names the new model, so it must end in .onnx, which {output} does not.")
    context.guard.protect_read(context.models[0].file.files)
    context.guard.reserve("--output", output, is_model=True)
    samples = samples_beside(output)
    context.guard.reserve("the calibration samples of --output", samples)
    if samples.exists() and not _holds_samples(samples):
        raise ResultFileError(
            f"Saving {output} may overwrite {samples}, which ortperf did not write. Choose another name."
        )


def _describing_files(original: Model, output: Path) -> dict[str, bytes]:
    """By name. onnxruntime-genai's file names the model, so it gets the new name."""
    find_here = config.finder_in(Path(original.file.path).parent)
    paths = {name: original.config.path(name) for name in config.ALL_FILES}
    paths |= {name: find_here(name) for name in _FURTHER_FILES}
    contents = {name: path.read_bytes() for name, path in paths.items() if path}
    settings = original.config.read(config.GENAI)
    if decoder := config.section(config.section(settings, "model"), "decoder"):
        decoder["filename"] = output.name
        contents[config.GENAI] = json.dumps(settings, indent=4).encode()
    return contents


def _copy_describing_files(context: Context, original: Model, output: Path) -> None:
    """A file that is there already is never replaced."""
    study = context.study
    find_there = config.finder_in(output.absolute().parent)
    differing = []
    for name, content in _describing_files(original, output).items():
        path = output.parent / name
        if existing := find_there(name):
            differing += [name] if existing.read_bytes() != content else []
        elif not context.guard.is_reserved(path):
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
            study.written_beside.append(name)
    if differing:
        study.notes.append(
            f"The folder of {output} has another {in_words(differing)} than the new model needs, which was left as it "
            "is. Give --output a folder of its own."
        )


def save_winner(context: Context, original: Model, winner: Case, samples_file: Path) -> None:
    output = Path(context.options.study.output or "")
    assert winner.recipe
    study = context.study
    context.guard.refuse(output)
    study.written_beside = save_model_as(winner.model, output)
    study.written = str(output)
    context.guard.protect(models=[study.written])
    if any(REMEDIES[name].needs_samples for name in winner.recipe.remedies):
        samples = samples_beside(output)
        context.guard.refuse(samples)
        copy_atomically(samples_file, samples)
        study.written_beside.append(samples.name)
    _copy_describing_files(context, original, output)
