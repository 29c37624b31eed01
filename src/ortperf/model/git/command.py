"""Runs git in a repository. A failure of git is an error with git's own reason, and is never taken for an answer."""

import os
import shutil
import subprocess
import threading
from pathlib import Path
from typing import IO

from ortperf.errors import OrtperfError, UsageError, writing_scratch

_ANSWER_IS_NO = 1  # The exit code of a query. When git fails, it exits with another.
_DROPPED_VARIABLES = (
    # Git sets these for a hook. They describe the hook's repository and folder, and they override `git -C`.
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
    # `git check-ignore` refuses to run with these.
    "GIT_GLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    # With these, Git LFS gives a pointer in place of the file.
    "GIT_LFS_SKIP_DOWNLOAD_ERRORS",
    "GIT_LFS_SKIP_SMUDGE",
)


def git_environment() -> dict[str, str]:
    """An environment in which `git -C FOLDER` uses the repository that holds FOLDER, even when called from a hook."""
    kept = {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}
    return kept | {"GIT_OPTIONAL_LOCKS": "0"}  # Otherwise a query may rewrite the index.


def lies_in_checkout(folder: Path) -> bool:
    """Whether the folder, or one above it, has a `.git`. Git may still refuse to use it."""
    real = Path(os.path.realpath(folder))
    return any(os.path.exists(parent / ".git") for parent in (real, *real.parents))


class Git:
    """Git, as run in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _start(self, words: tuple[str, ...], stdin: int | IO[bytes]) -> "subprocess.Popen[bytes]":
        command = ["git", "-C", str(self.folder), *words]
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(command, stdin=stdin, stdout=pipe, stderr=pipe, env=git_environment())
        except FileNotFoundError as error:
            raise UsageError(f"--against needs git, which cannot be run: {error.strerror}.") from None
        except OSError as error:
            raise OrtperfError(f"Git cannot be run: {error.strerror}.") from None

    def _run(self, words: tuple[str, ...], given: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        with self._start(words, subprocess.PIPE) as process:
            printed, complaint = process.communicate(given)
        return subprocess.CompletedProcess(words, process.returncode, printed, complaint)

    def _failure(self, exit_code: int, complaint: bytes) -> OrtperfError:
        reason = " ".join(complaint.decode(errors="replace").split()) or f"it exited with {exit_code}."
        return OrtperfError(f"Git cannot read the repository at {self.folder}: {reason}")

    def read(self, *words: str, given: str = "") -> str:
        """What the command prints."""
        done = self._run(words, os.fsencode(given))
        if done.returncode:
            raise self._failure(done.returncode, done.stderr)
        return os.fsdecode(done.stdout)

    def fields(self, *words: str, given: str = "") -> list[str]:
        """What a command with `-z` prints."""
        return self.read(*words, given=given).split("\0")[:-1]

    def ask(self, *words: str) -> str | None:
        """What a query prints, or None if its answer is no."""
        done = self._run(words)
        if done.returncode == _ANSWER_IS_NO:
            return None
        if done.returncode:
            raise self._failure(done.returncode, done.stderr)
        return os.fsdecode(done.stdout).removesuffix("\n")

    def commit(self, revision: str) -> str | None:
        """The id of the commit, if the repository has it."""
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def save(self, *words: str, target: Path, given: Path | None = None) -> None:
        """Writes what the command prints. It comes through a pipe, so that a full disk is not blamed on git."""
        complaints: list[bytes] = []
        with (
            writing_scratch(str(target)),
            open(given or os.devnull, "rb") as stdin,
            target.open("wb") as file,
            self._start(words, stdin) as process,
        ):
            assert process.stdout and process.stderr
            stderr = process.stderr
            # Git would wait for ever on a pipe that is full and not read.
            listener = threading.Thread(target=lambda: complaints.append(stderr.read()), daemon=True)
            listener.start()
            try:
                shutil.copyfileobj(process.stdout, file)
            finally:
                process.stdout.close()  # After a failed write, this is what ends git.
                listener.join()
        if process.returncode:
            raise self._failure(process.returncode, b"".join(complaints))
