"""Picks the files of a generative model: a decoder, perhaps another for its first step, and perhaps an encoder."""

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import ModelError
from ortperf.model import config, hub
from ortperf.model.config import Config, finder_in, section
from ortperf.model.load import download_model, locate_model, models_in

# Such as decoder_with_past_model_int8.onnx, or tiny-encoder.onnx. Files belong together if all but the part agrees.
_FILE_NAME = re.compile(
    r"(?P<prefix>.*?)(?P<part>encoder|decoder_with_past|decoder)(_model)?(?P<merged>_merged)?(?P<suffix>.*)",
    re.IGNORECASE,
)


class DecoderFiles(NamedTuple):
    """The names of files in one folder."""

    decoder: str
    first_decoder: str | None = None  # It takes no cache, and makes the first one.
    encoder: str | None = None


def _parts_by_variant(names: Iterable[str]) -> dict[tuple[str, str], dict[str, str]]:
    variants: dict[tuple[str, str], dict[str, str]] = {}
    for name in names:
        if match := _FILE_NAME.fullmatch(name):
            part = "merged" if match["merged"] else match["part"].lower()
            variants.setdefault((match["prefix"], match["suffix"].lower()), {})[part] = name
    return variants


def _files_of(parts: dict[str, str], named: str | None = None) -> DecoderFiles | None:
    """A merged decoder holds the weights once, so it is preferred unless one of a pair was named."""
    encoder = parts.get("encoder")
    if "merged" in parts and named in (None, parts["merged"], encoder):
        return DecoderFiles(parts["merged"], None, encoder)
    if "decoder_with_past" in parts:
        return DecoderFiles(parts["decoder_with_past"], parts.get("decoder"), encoder)
    return DecoderFiles(parts["decoder"], None, encoder) if "decoder" in parts else None


def _files_with(named: str, names: list[str]) -> DecoderFiles:
    """The file that the user named, and its partners."""
    parts = next((parts for parts in _parts_by_variant(names).values() if named in parts.values()), {})
    return _files_of(parts, named) or DecoderFiles(named)


def _files_in_folder(folder: str, names: list[str], settings: Config) -> DecoderFiles:
    if section(settings.genai, "decoder").get("pipeline"):
        raise ModelError(f"{folder} holds a pipeline that is split for an NPU, which ortperf cannot drive.")
    configured = [section(settings.genai, part).get("filename") for part in ("decoder", "encoder")]
    if configured[0] in names:
        return DecoderFiles(configured[0], None, configured[1] if configured[1] in names else None)
    if len(names) == 1:
        return DecoderFiles(names[0])
    variants = _parts_by_variant(names)
    for variant in sorted(variants, key=lambda affixes: len("".join(affixes))):  # The plainest name is the original.
        if files := _files_of(variants[variant]):
            return files
    for name in names:
        if Path(name).stem == "model":
            return DecoderFiles(name)
    content = f"several models ({', '.join(names)})" if names else "no .onnx file"
    raise ModelError(f"The folder {folder} holds {content}. Name the decoder's file.")


def _fetch(source: str) -> tuple[Path, DecoderFiles]:
    location = hub.parse_uri(source)
    listed = location.repository_files()
    is_file = location.path in listed
    folder = posixpath.dirname(location.path) if is_file else location.path.rstrip("/")

    def models_under(candidate: str) -> list[str]:
        return [
            posixpath.basename(file)
            for file in listed
            if posixpath.dirname(file) == candidate and file.endswith(".onnx")
        ]

    if not models_under(folder):
        folder = posixpath.join(folder, "onnx")
    names = models_under(folder)
    if not names:
        raise ModelError(
            f"{source} holds no .onnx file. Name a repository, or a folder in it, that has an ONNX export."
        )
    side_files = {
        posixpath.join(parent, name) for parent in (folder, posixpath.dirname(folder)) for name in config.ALL_FILES
    }
    fetched = {file: location._replace(path=file).download() for file in sorted(side_files.intersection(listed))}
    if is_file:
        files = _files_with(posixpath.basename(location.path), names)
    else:
        files = _files_in_folder(source, names, Config(lambda name: fetched.get(posixpath.join(folder, name))))
    paths = [download_model(location._replace(path=posixpath.join(folder, name))) for name in files if name]
    return paths[0].parent, files


def locate_decoder(source: str) -> tuple[Path, DecoderFiles]:
    """`source` is a file, a folder or an address on the Hub. Returns the folder that the files are in."""
    if source.startswith(hub.SCHEME):
        return _fetch(source)
    if not os.path.isdir(source):
        path = locate_model(source)
        return path.parent, _files_with(path.name, [file.name for file in models_in(path.parent)])
    folder = Path(source).absolute()
    if not models_in(folder) and (folder / "onnx").is_dir():
        folder /= "onnx"
    return folder, _files_in_folder(source, [file.name for file in models_in(folder)], Config(finder_in(folder)))
