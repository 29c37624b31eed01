"""Models on the Hugging Face Hub, and in its cache."""

import contextlib
import hashlib
import os
import posixpath
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import MissingExtra, ModelError, UsageError
from ortperf.runtime.libraries import cache_folder

SCHEME = "hf://"

_DIGEST_CHARACTERS = 16


class HubPath(NamedTuple):
    """A file or a folder in a repository."""

    kind: str  # Such as "model" or "dataset".
    repository: str
    revision: str | None
    path: str

    def download(self) -> Path:
        """The file's path in the Hub's cache."""
        from huggingface_hub import hf_hub_download

        with self._explaining_errors():
            return Path(hf_hub_download(self.repository, self.path, repo_type=self.kind, revision=self.revision))

    def find_beside(self, name: str) -> Path | None:
        """Fetches a file from this file's folder or the one above. None if it is in neither, or cannot be had."""
        folder = posixpath.dirname(self.path)
        for parent in dict.fromkeys([folder, posixpath.dirname(folder)]):
            with contextlib.suppress(ModelError):
                return self._replace(path=posixpath.join(parent, name)).download()
        return None

    def repository_files(self) -> list[str]:
        from huggingface_hub import list_repo_files

        with self._explaining_errors():
            return list(list_repo_files(self.repository, repo_type=self.kind, revision=self.revision))

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.RemoteEntryNotFoundError:
            raise ModelError(f"The repository {self.repository} has no file {self.path}. Check its name.") from None
        except errors.RevisionNotFoundError:
            raise ModelError(f"The repository {self.repository} has no revision '{self.revision}'.") from None
        except errors.RepositoryNotFoundError:
            raise ModelError(
                f"The Hub shows no repository {self.repository}. Check its name. A private or gated one needs HF_TOKEN."
            ) from None
        except Exception as error:  # The client's other errors have no common base.
            wanted = self.path or "A list of files"
            detail = " ".join(str(error).split())
            raise ModelError(
                f"{wanted} could not be fetched from {self.repository}. Check the network. ({detail})"
            ) from None


def parse_uri(uri: str) -> HubPath:
    try:
        from huggingface_hub.utils import parse_hf_uri  # type: ignore[attr-defined,unused-ignore]
    except ImportError:
        raise MissingExtra("A model from hf://", "hub") from None
    try:
        parsed = parse_hf_uri(uri)
    except ValueError as error:
        raise UsageError(f"{error} Write hf://OWNER/REPO/PATH, such as hf://OWNER/REPO/model.onnx.") from None
    return HubPath(parsed.type, parsed.id, parsed.revision, parsed.path_in_repo)


def _configured_cache() -> Path:
    """The folder that huggingface_hub downloads to. That package may be missing, and is slow to import."""
    if constants := sys.modules.get("huggingface_hub.constants"):  # It keeps the settings that it was imported with.
        return Path(constants.HF_HUB_CACHE).expanduser().resolve()
    all_caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", os.path.join(all_caches, "huggingface"))
    under_old_name = os.environ.get("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub"))
    cache = os.environ.get("HF_HUB_CACHE", under_old_name)
    return Path(os.path.expandvars(os.path.expanduser(cache))).resolve()


def _apparent_caches(path: Path) -> list[Path]:
    """Each CACHE for which the file lies in CACHE/models--OWNER--REPO/snapshots."""
    folders = (path.parent.resolve() / path.name).parents
    return [folder.parent.parent for folder in folders if folder.name == "snapshots" and "--" in folder.parent.name]


def cache_around(path: Path) -> Path | None:
    """The Hub's cache, if the file belongs to it. Names alone prove nothing, since any archive can have them."""
    return next((cache for cache in _apparent_caches(path) if cache == _configured_cache()), None)


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # They are on two file systems.
        shutil.copyfile(source, target)


def gather_files(model: Path, external_names: list[str]) -> Path:
    """The model's path in a folder that really holds it and its external data.

    The Hub's cache spreads a model's files over several folders, and the runtime refuses links between those.
    """
    stored = {name: (model.parent / name).resolve() for name in [model.name, *external_names]}
    digest = hashlib.sha256(repr(stored).encode()).hexdigest()  # A stored file is named by its content.
    folder = cache_folder() / "models" / digest[:_DIGEST_CHARACTERS]
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as temporary:
            draft = Path(temporary, "files")
            for name, source in stored.items():
                _link_or_copy(source, draft / name)
            if not folder.is_dir():  # Another command may have been quicker.
                draft.rename(folder)
    return folder / model.name
