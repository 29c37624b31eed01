"""The store of files that a machine was sent: what it keeps, and what it lets go."""

import hashlib
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ortperf.engine.machines import dask_node as cluster_node
from ortperf.engine.machines.store import ABANDONED_AFTER_S, DEFAULT_LIMIT_BYTES, FileStore, configured_limit
from ortperf.errors import RuntimeFailure, UsageError

FILE_BYTES = 1000


def content(letter):
    return letter.encode() * FILE_BYTES


def digest(letter):
    return hashlib.sha256(content(letter)).hexdigest()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cluster"


@pytest.fixture
def store(folder):
    return FileStore(folder, 2 * FILE_BYTES)


def send(store, letters, sender="s"):
    """Each letter is a file. Returns their Bundle."""
    missing = store.reserve(sender, [digest(letter) for letter in letters])
    for letter in letters:
        for piece in (content(letter), b"") if digest(letter) in missing else ():
            store.receive(sender, digest(letter), "t", piece)
    return {"model": {f"in/{letter}": digest(letter) for letter in letters}}


def run(store, *jobs):
    for letters in jobs:
        with store.using("s", send(store, letters)) as paths:
            assert Path(paths["model"]).read_bytes() == content(letters[0])


def first_letter(path):
    """The store goes by the time of access, so looking must not change that."""
    before = path.stat()
    letter = path.read_text()[0]
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return letter


def on_disk(folder):
    """The letter of each file that takes space, under whatever name."""
    by_inode = {path.stat().st_ino: path for path in folder.rglob("*") if path.is_file()}
    files = [path for path in by_inode.values() if not path.is_relative_to(folder / "use")]
    return "".join(sorted(map(first_letter, files)))


def age(folder):
    long_ago = time.time() - ABANDONED_AFTER_S - 1
    for path in folder.rglob("*"):
        os.utime(path, (path.stat().st_atime, long_ago))


def test_the_least_recently_used_file_goes_with_its_links(store, folder):
    run(store, "a", "b", "a", "c")
    assert on_disk(folder) == "ac"


def test_a_file_in_several_folders_counts_once_and_outlives_them(store, folder):
    run(store, "ab", "ba", "b")
    assert on_disk(folder) == "ab"
    run(store, "c")
    assert on_disk(folder) == "bc"
    run(store, "ab")
    assert on_disk(folder) == "ab"


def test_a_job_may_be_larger_than_the_limit_and_is_sent_once(store, folder):
    run(store, "abc")
    assert store.reserve("s", [digest(letter) for letter in "abc"]) == []
    run(store, "d")
    assert len(on_disk(folder)) == 2


def test_a_job_that_is_about_to_run_keeps_its_files(store, folder):
    bundles = send(store, "ab", "waiting")
    run(store, "c", "d")
    with store.using("waiting", bundles):
        assert on_disk(folder) == "abd"


def test_a_running_job_keeps_its_files_however_long_it_takes(store, folder):
    with store.using("slow", send(store, "ab", "slow")) as paths:
        age(folder)
        run(store, "c", "d")
        assert Path(paths["model"]).exists()
        assert on_disk(folder) == "abd"
    run(store, "cd")
    assert on_disk(folder) == "cd"


def test_a_job_whose_process_died_holds_nothing(store, folder):
    program = (
        "import os, pathlib, sys; from ortperf.engine.machines.store import FileStore\n"
        f"with FileStore(pathlib.Path(sys.argv[1]), 0).using('s', {send(store, 'ab')}): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)
    run(store, "cd")
    assert on_disk(folder) == "cd"


def test_what_a_lost_sender_left_is_removed(store, folder):
    send(store, "ab", "lost")
    store.receive("lost", digest("x"), "t", b"x")
    (folder / ".unpacking").mkdir()
    os.link(folder / digest("a"), folder / ".unpacking" / "a")
    age(folder)
    run(store, "cd")
    assert on_disk(folder) == "cd"


def test_a_slow_transfer_keeps_its_draft_and_its_reservation(store, folder):
    run(store, "a")
    store.reserve("slow", [digest("a"), digest("b")])
    age(folder)
    store.receive("slow", digest("b"), "t", content("b"))
    run(store, "cd")
    store.receive("slow", digest("b"), "t", b"")
    assert on_disk(folder) == "ab"


def test_a_damaged_transfer_leaves_nothing(store, folder):
    store.receive("s", digest("a"), "t", b"other")
    with pytest.raises(RuntimeFailure, match="changed"):
        store.receive("s", digest("a"), "t", b"")
    assert on_disk(folder) == ""


def test_a_file_that_two_send_at_once_is_kept_once(store, folder):
    store.receive("other", digest("a"), "u", content("a"))
    with store.using("s", send(store, "a")):
        store.receive("other", digest("a"), "u", b"")
        assert on_disk(folder) == "a"


def test_only_its_owner_can_enter_it(folder):
    folder.mkdir(0o755)
    FileStore(folder, 0)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize(("given", "limit"), [("", DEFAULT_LIMIT_BYTES), ("5GB", 5e9), ("1.5 MiB", 3 << 19)])
def test_the_limit_is_a_size(given, limit, monkeypatch):
    monkeypatch.setenv("ORTPERF_CACHE_LIMIT", given)
    assert configured_limit() == limit


@pytest.mark.parametrize("given", ["20", "0B", "-1GB", "lots", "1e999GB"])
def test_a_limit_that_is_no_size_is_refused(given, monkeypatch):
    monkeypatch.setenv("ORTPERF_CACHE_LIMIT", given)
    with pytest.raises(UsageError, match="ORTPERF_CACHE_LIMIT"):
        configured_limit()


def test_a_cluster_node_keeps_to_the_limit(folder, monkeypatch):
    monkeypatch.setenv("ORTPERF_CACHE", str(folder.parent))
    monkeypatch.setenv("ORTPERF_CACHE_LIMIT", "2kB")
    for letter in "abc":
        send(cluster_node, letter)
    assert on_disk(folder) == "bc"
