"""Models on the Hugging Face Hub, and in its cache."""

import contextlib
import hashlib
import os
import posixpath
import shutil
import sys
import tempfile
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import MissingExtra, ModelError, OrtperfError, UsageError
from ortperf.runtime.libraries import cache_folder

SCHEME = "hf://"

_DIGEST_CHARACTERS = 16


class HubFailure(OrtperfError):
    """The Hub did not say whether a file exists. It is no ModelError, which callers take for a fact about the model."""


class _NoSuchFile(ModelError):
    """The Hub says that the repository has no such file."""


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
        """Fetches a file from this file's folder or the one above. None if it is in neither."""
        folder = posixpath.dirname(self.path)
        for parent in dict.fromkeys([folder, posixpath.dirname(folder)]):
            if found := self._replace(path=posixpath.join(parent, name))._download_if_present():
                return found
        return None

    def _download_if_present(self) -> Path | None:
        from huggingface_hub import constants

        try:
            return self.download()
        except _NoSuchFile:
            return None
        except ModelError as error:
            if constants.HF_HUB_OFFLINE or self._is_cached_as_absent():
                return None
            raise HubFailure(
                f"Whether {self.path} exists is unknown. {error} "
                "To go on with only the files that are cached, set HF_HUB_OFFLINE=1."
            ) from None

    def _is_cached_as_absent(self) -> bool:
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

        cached = try_to_load_from_cache(self.repository, self.path, repo_type=self.kind, revision=self.revision)
        return cached is _CACHED_NO_EXIST

    def _cached_files(self) -> list[str]:
        from huggingface_hub import scan_cache_dir

        wanted = self.revision or "main"
        return [
            file.file_path.relative_to(revision.snapshot_path).as_posix()
            for cached in scan_cache_dir().repos
            if (cached.repo_type, cached.repo_id) == (self.kind, self.repository)
            for revision in cached.revisions
            if wanted in (*revision.refs, revision.commit_hash)
            for file in revision.files
        ]

    def repository_files(self) -> list[str]:
        """Offline, those that are cached."""
        from huggingface_hub import constants, list_repo_files

        with self._explaining_errors():
            if constants.HF_HUB_OFFLINE and (cached := self._cached_files()):
                return cached
            return list(list_repo_files(self.repository, repo_type=self.kind, revision=self.revision))

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.RevisionNotFoundError:
            raise ModelError(f"The repository {self.repository} has no revision '{self.revision}'.") from None
        except errors.RepositoryNotFoundError:
            raise ModelError(
                f"The Hub shows no repository {self.repository}. Check its name. A private or gated one needs HF_TOKEN."
            ) from None
        except Exception as error:  # The client's other errors have no common base.
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> ModelError:
        from huggingface_hub import errors

        if isinstance(error, errors.LocalEntryNotFoundError):  # It says only that the cache could not stand in.
            error = error.__cause__ or error
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status == HTTPStatus.NOT_FOUND and self.path:  # A mirror may send this without the Hub's own error code.
            return _NoSuchFile(f"The repository {self.repository} has no file {self.path}. Check its name.")
        wanted = self.path or "A list of files"
        return ModelError(f"{wanted} could not be fetched from {self.repository}. {_cause_and_cure(error, status)}")


def _cause_and_cure(error: BaseException, status: int | None) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"The Hub answered {status}. Check HF_TOKEN, and any proxy."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"The Hub answered {status}, too many requests. Try again later, or set HF_TOKEN."
    if status is not None and status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return f"The Hub answered {status}. Try again later."
    detail = " ".join(str(error).split()) or type(error).__name__
    return f"Check the network. ({detail})"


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


def advice_on_cache(path: Path) -> str:
    """A sentence to append, for a file that seems to lie in another cache than the configured one. Else empty."""
    caches = _apparent_caches(path)
    if not caches or cache_around(path):
        return ""
    return f" Or, if you downloaded it yourself with cache_dir={caches[0]}, set HF_HUB_CACHE to that folder."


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
