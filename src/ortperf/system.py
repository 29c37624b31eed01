"""Every call that differs between Linux, macOS and Windows. (The native modules keep theirs in runtime/native.h.)

The worker imports this module, so anything slow to import is imported where it is used.
"""

from __future__ import annotations

import ctypes
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen
    from typing import IO, Any

if sys.platform == "win32":
    LIBRARY_SUFFIX = ".dll"
elif sys.platform == "darwin":
    LIBRARY_SUFFIX = ".dylib"
else:
    LIBRARY_SUFFIX = ".so"


def native_path(path: str) -> object:
    """A path as C libraries take it: wide characters on Windows, bytes elsewhere."""
    if sys.platform == "win32":
        return ctypes.create_unicode_buffer(path)
    return os.fsencode(path)


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _fields(path: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in _text(path).splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def own_memory_bytes() -> tuple[int, int]:
    """This process's resident memory now and at its peak. Not `ru_maxrss` on Linux, which starts at the parent's."""
    if sys.platform == "linux":
        status = _fields("/proc/self/status")
        now = int(status["VmRSS"].split()[0]) * 1024
        return now, max(now, int(status.get("VmHWM", "0").split()[0]) * 1024)
    else:
        import psutil

        memory = psutil.Process().memory_info()
        if sys.platform == "win32":
            return memory.rss, memory.peak_wset
        import resource

        return memory.rss, max(memory.rss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def die_with_parent(parent_pid: int) -> None:
    """Makes this process end when its parent does, even while it is suspended or inside a kernel."""
    if sys.platform == "linux":
        set_death_signal, sigkill = 1, 9
        ctypes.CDLL(None).prctl(set_death_signal, ctypes.c_ulong(sigkill), 0, 0, 0)
        if os.getppid() != parent_pid:
            os._exit(1)
    else:
        # macOS wakes a suspended process group, with SIGHUP, once it is orphaned.
        import threading

        import psutil

        def watch() -> None:
            psutil.Process(parent_pid).wait()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


def own_process_group() -> dict[str, Any]:
    """Popen arguments that keep the terminal's Ctrl-C from reaching a child."""
    if sys.platform == "win32":
        import subprocess

        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": 0}


def wait_readable(descriptor: int, timeout_s: float | None) -> bool:
    """Whether a pipe has data, or has closed, within the time. Ctrl-C interrupts the wait."""
    if sys.platform == "win32":
        import msvcrt
        import time

        pipe, waiting = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.c_ulong()
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        while ctypes.windll.kernel32.PeekNamedPipe(pipe, None, 0, None, ctypes.byref(waiting), None):
            if waiting.value:
                return True
            if deadline is not None and time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        return True
    else:
        import selectors

        with selectors.DefaultSelector() as selector:
            selector.register(descriptor, selectors.EVENT_READ)
            return bool(selector.select(None if timeout_s is None else min(timeout_s, 2e6)))


def ask_to_stop(process: Popen[bytes]) -> bool:
    """Asks a worker's native loop to return after the current run. False where there is no signal for that."""
    if sys.platform == "win32":
        return False
    else:
        import signal

        process.send_signal(signal.SIGUSR1)
        return True


def set_suspended(process: Popen[bytes], suspended: bool) -> None:
    """Stops or continues every thread of a child."""
    if sys.platform == "win32":
        import psutil

        child = psutil.Process(process.pid)
        (child.suspend if suspended else child.resume)()
    else:
        import signal

        process.send_signal(signal.SIGSTOP if suspended else signal.SIGCONT)


def exclusive(path: str) -> IO[bytes]:
    """Waits for a lock that all of a machine's processes share. Closing the file, or dying, gives it up."""
    # Another user may own the file, and reading it is enough.
    file = open(path, "rb" if os.path.exists(path) else "ab")  # noqa: SIM115 - the caller closes it.
    if sys.platform == "win32":
        import msvcrt

        while True:
            try:
                msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
                break
            except OSError:
                continue  # It gives up every ten seconds.
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)
    return file


def allowed_cpus() -> list[int]:
    """The logical CPUs that this process may run on."""
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    elif sys.platform == "win32":
        import psutil

        return sorted(psutil.Process().cpu_affinity())
    else:
        return list(range(os.cpu_count() or 1))


def keep_on_cpu(pid: int, cpu: int) -> None:
    """Confines a child to one CPU, if it is still there and the system allows it. macOS has no such call."""
    import contextlib

    import psutil

    if sys.platform != "darwin":
        with contextlib.suppress(psutil.Error, OSError):
            psutil.Process(pid).cpu_affinity([cpu])


def _cgroup_folders(controller: str, root: str) -> list[str]:
    """This process's control group and all those above it, in both versions of the hierarchy."""
    folders = []
    for line in _text(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            base, parts = f"{root}/sys/fs/cgroup/{controller if controllers else ''}", path.split("/")
            folders += [os.path.join(base, *parts[:depth]) for depth in range(1, len(parts) + 1)]
    return folders


def cpu_quota_cores(root: str = "") -> float | None:
    """The tightest CPU quota over this process, in cores. Only Linux has one."""
    quotas = []
    for folder in _cgroup_folders("cpu", root):
        words = (
            _text(f"{folder}/cpu.max") or _text(f"{folder}/cpu.cfs_quota_us") + _text(f"{folder}/cpu.cfs_period_us")
        ).split()
        if len(words) == 2 and words[0].isdigit():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def available_memory_bytes() -> int:
    """What can still be allocated: free memory, within any container limit and `ulimit -v`."""
    import psutil

    room = [psutil.virtual_memory().available]
    for folder in _cgroup_folders("memory", ""):
        limit = (_text(f"{folder}/memory.max") or _text(f"{folder}/memory.limit_in_bytes")).strip()
        if limit.isdigit():
            room.append(int(limit))
    if sys.platform == "linux":
        import resource

        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            room.append(max(0, address_space - psutil.Process().memory_info().vms))
    return min(room)


def cpu_identity() -> tuple[str, list[str]]:
    """The processor's name and its feature flags."""
    import platform

    if sys.platform == "linux":
        info = _fields("/proc/cpuinfo")
        name = info.get("model name") or f"{platform.machine()} {info.get('CPU part', '')}".strip()
        return name, (info.get("flags") or info.get("Features", "")).split()
    elif sys.platform == "darwin":
        import subprocess

        lines = subprocess.run(["sysctl", "machdep.cpu.brand_string", "hw.optional"], capture_output=True, text=True)
        values = dict(line.partition(": ")[::2] for line in lines.stdout.splitlines())
        flags = [key.rpartition(".")[2].lower().removeprefix("feat_") for key, value in values.items() if value == "1"]
        return values.get("machdep.cpu.brand_string", platform.machine()), flags
    else:
        features = {"sse4_2": 38, "avx": 39, "avx2": 40, "avx512f": 41, "neon": 19}
        present = ctypes.windll.kernel32.IsProcessorFeaturePresent  # type: ignore[attr-defined,unused-ignore]
        return platform.processor(), [name for name, number in features.items() if present(number)]
