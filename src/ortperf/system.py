"""Every call that differs between Linux, macOS and Windows. (The native modules keep theirs in runtime/native.h.)

The worker imports this module, so anything slow to import is imported where it is used.
"""

from __future__ import annotations

import ctypes
import errno
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol, TextIO

    from filelock import BaseFileLock

    class Process(Protocol):
        pid: int

        def send_signal(self, number: int, /) -> None: ...


# On Windows, appending is a seek and then a write, so two threads can write to the same place.
APPENDS_ATOMICALLY = sys.platform != "win32"

# Linux's numbers. The signal module has the second, but it imports enum.
_PR_SET_PDEATHSIG = 1
_SIGKILL = 9

_SHARED_FOLDER = "/tmp"  # Not TMPDIR, which may differ between processes.
_ANYONE_MAY_LOCK = 0o666
_FILE_CACHE_COUNTS = ("active_file", "inactive_file")
_PIPE_POLL_S = 0.002  # Windows cannot wait for a pipe with a timeout.
_WINDOWS_TRAPS = {  # What ctypes says, and the status of a process that crashes so.
    "exception: access violation": 0xC0000005,
    "exception: integer divide by zero": 0xC0000094,
    "exception: integer overflow": 0xC0000095,
    "exception: stack overflow": 0xC00000FD,
}
_WINDOWS_CPU_FEATURES = {"sse4_2": 38, "avx": 39, "avx2": 40, "avx512f": 41, "neon": 19}  # The PF_ constants.

# Windows' numbers.
_PROCESS_SET_QUOTA_AND_TERMINATE = 0x101
_JOB_EXTENDED_LIMITS = 9
_JOB_KILL_ON_CLOSE = 0x2000
# JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64 bits, as 32-bit words.
_JOB_LIMITS_WORDS = 36
_JOB_LIMIT_FLAGS_WORD = 4

_children_job: ctypes.c_void_p | None = None  # Never closed: Windows closes it when this process ends.


def native_path(path: str) -> object:
    """A path as C libraries take it: wide characters on Windows, bytes elsewhere."""
    if sys.platform == "win32":
        return ctypes.create_unicode_buffer(path)
    return os.fsencode(path)


def _read_text(path: str) -> str:
    """A file's text, which is empty if the file cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _parse_fields(text: str) -> dict[str, str]:
    """Reads lines of the form 'key: value'."""
    fields = {}
    for line in text.splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()] = value.strip()
    return fields


def _parse_kibibytes(field: str) -> int:
    """The bytes in a field of /proc, such as '1234 kB'."""
    return int(field.split()[0]) * 1024


def own_memory_bytes() -> tuple[int, int]:
    """This process's resident memory, now and at its peak."""
    if sys.platform == "linux":
        # `ru_maxrss` will not do here, because it starts at the parent's.
        status = _parse_fields(_read_text("/proc/self/status"))
        resident_bytes = _parse_kibibytes(status["VmRSS"])
        peak_bytes = _parse_kibibytes(status.get("VmHWM", "0"))
        return resident_bytes, max(resident_bytes, peak_bytes)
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
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL), 0, 0, 0)
        if os.getppid() != parent_pid:  # The parent ended before that call.
            os._exit(1)
    else:
        # A thread cannot watch while it is suspended. But macOS wakes an orphaned process group with SIGHUP, and
        # Windows has `tie_to_this_process`.
        import threading

        import psutil

        def exit_after_parent() -> None:
            psutil.Process(parent_pid).wait()
            os._exit(1)

        threading.Thread(target=exit_after_parent, daemon=True).start()


def tie_to_this_process(pid: int) -> None:
    """Has Windows end a child when this process ends. Elsewhere, or if Windows refuses, `die_with_parent` must do."""
    if sys.platform == "win32":
        global _children_job
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        kernel.OpenProcess.restype = ctypes.c_void_p
        job = _children_job or ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        _children_job = job
        limits = (ctypes.c_uint32 * _JOB_LIMITS_WORDS)()
        limits[_JOB_LIMIT_FLAGS_WORD] = _JOB_KILL_ON_CLOSE
        kernel.SetInformationJobObject(job, _JOB_EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        child = ctypes.c_void_p(kernel.OpenProcess(_PROCESS_SET_QUOTA_AND_TERMINATE, False, pid))
        kernel.AssignProcessToJobObject(job, child)
        kernel.CloseHandle(child)


def own_interpreter() -> tuple[str, dict[str, str]]:
    """The program that runs this Python in the very process that is started, and the variables that it needs.

    In a virtual environment on Windows, `sys.executable` only launches that program. Suspending, pinning or metering
    the launcher would miss the work.
    """
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        return getattr(sys, "_base_executable", sys.executable), {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}


def own_process_group() -> dict[str, Any]:
    """Popen arguments that keep the terminal's Ctrl-C from reaching a child."""
    if sys.platform == "win32":
        import subprocess

        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": 0}


def dying_with_this_process() -> dict[str, Any]:
    """Popen's keywords for a child that is not ours to change, and that a kill of this process should end too."""
    if sys.platform != "linux":
        return {}
    prctl = ctypes.CDLL(None).prctl
    return {"preexec_fn": lambda: prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL), 0, 0, 0)}


def _foreground_group() -> int | None:
    """None without a controlling terminal."""
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None


def has_terminal() -> bool:
    return sys.platform == "win32" or _foreground_group() is not None


def is_in_foreground() -> bool:
    """Whether Ctrl-C reaches this process, and the children in its group."""
    return sys.platform == "win32" or _foreground_group() == os.getpgrp()


def wait_readable(descriptor: int, timeout_s: float) -> bool:
    """Whether a pipe has data, or has closed, within the time. Ctrl-C interrupts the wait."""
    if sys.platform == "win32":
        import msvcrt
        import time

        pipe = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        waiting_bytes = ctypes.c_ulong()
        deadline = time.monotonic() + timeout_s
        while ctypes.windll.kernel32.PeekNamedPipe(pipe, None, 0, None, ctypes.byref(waiting_bytes), None):
            if waiting_bytes.value:
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_PIPE_POLL_S)
        return True  # Peeking fails once the pipe has closed.
    else:
        import selectors

        with selectors.DefaultSelector() as selector:
            selector.register(descriptor, selectors.EVENT_READ)
            return bool(selector.select(timeout_s))


def exit_if_trapped(error: OSError) -> None:
    """On Windows, ctypes turns a crash of native code into an OSError. This ends the process as the crash would."""
    for message, status in _WINDOWS_TRAPS.items():
        if str(error).startswith(message):
            os._exit(ctypes.c_int32(status).value)


def is_broken_pipe(error: OSError) -> bool:
    """Whether a write to a pipe failed because its reader has gone. Windows calls that an invalid argument."""
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)


class _PipeWriter(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if is_broken_pipe(error):
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise


def with_broken_pipe_errors(stream: TextIO) -> TextIO:
    """The stream, or a stand-in for it, that raises BrokenPipeError once its reader has gone."""
    if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
        import stat

        if stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode):
            pipe = io.BufferedWriter(_PipeWriter(stream.fileno(), "w", closefd=False))
            flushes_lines = stream.line_buffering or stream.write_through
            return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=flushes_lines)
    return stream


def ask_to_stop(process: Process) -> bool:
    """Asks a worker's native loop to return after the current run. Returns False where there is no signal for that."""
    if sys.platform == "win32":
        return False
    else:
        import signal

        process.send_signal(signal.SIGUSR1)
        return True


def set_suspended(process: Process, suspended: bool) -> None:
    """Stops or continues every thread of a child, if it is still there. Windows counts the calls, so they must pair."""
    if sys.platform == "win32":
        import contextlib

        import psutil

        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # The latter while it is ending.
            child = psutil.Process(process.pid)
            if suspended:
                child.suspend()
            else:
                child.resume()
    else:
        import signal

        process.send_signal(signal.SIGSTOP if suspended else signal.SIGCONT)


def machine_lock(name: str) -> BaseFileLock:
    """A lock that all of a machine's processes share. The system frees that of a process which dies."""
    import tempfile

    from filelock import FileLock

    folder = _SHARED_FOLDER if os.access(_SHARED_FOLDER, os.W_OK) else tempfile.gettempdir()
    return FileLock(os.path.join(folder, name), mode=_ANYONE_MAY_LOCK)


def lock_folder(path: str) -> int | None:
    """Marks a folder as in use until the descriptor is closed, or this process dies. None where nothing can."""
    if sys.platform == "win32":
        return None
    else:
        import fcntl

        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            return None
        return descriptor


def is_folder_locked(path: str) -> bool:
    """Where a file system has no locks, every folder counts as locked. Windows has no containers to tell of."""
    descriptor = lock_folder(path)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None and sys.platform != "win32"


def allowed_cpus() -> list[int]:
    """The logical CPUs that this process may run on."""
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    elif sys.platform == "win32":
        import psutil

        return sorted(psutil.Process().cpu_affinity())
    else:
        return list(range(os.cpu_count() or 1))


def has_numa_nodes() -> bool:
    """Whether some memory is nearer to some CPUs than to others. Only Linux tells."""
    return os.path.exists("/sys/devices/system/node/node1")


def keep_on_cpu(pid: int, cpu: int) -> None:
    """Confines a child to one CPU, if it is still there and the system allows it. macOS has no such call."""
    import contextlib

    import psutil

    if sys.platform != "darwin":
        with contextlib.suppress(psutil.Error, OSError):
            psutil.Process(pid).cpu_affinity([cpu])


def _cgroup_folders(controller: str, root: str = "") -> list[str]:
    """This process's control group and all those above it, in both versions of the hierarchy."""
    folders = []
    for line in _read_text(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group_path = line.split(":", 2)
        if not controllers:  # Version 2 has one hierarchy for all the controllers.
            hierarchy = f"{root}/sys/fs/cgroup/"
        elif controller in controllers.split(","):
            hierarchy = f"{root}/sys/fs/cgroup/{controller}"
        else:
            continue
        parts = group_path.split("/")
        for depth in range(1, len(parts) + 1):
            folders.append(os.path.join(hierarchy, *parts[:depth]))
    return folders


def _cgroup_quota_cores(folder: str) -> float | None:
    """A control group's own CPU quota. Where it has none, the quota reads 'max' or '-1'."""
    text = _read_text(f"{folder}/cpu.max")
    if not text:  # Version 1 has a file for each of the two numbers.
        text = _read_text(f"{folder}/cpu.cfs_quota_us") + _read_text(f"{folder}/cpu.cfs_period_us")
    match text.split():
        case [quota_us, period_us] if quota_us.isdigit():
            return int(quota_us) / int(period_us)
        case _:
            return None


def cpu_quota_cores(root: str = "") -> float | None:
    """The tightest CPU quota over this process, in cores. Only Linux has one. Tests give another `root` than /."""
    quotas = [_cgroup_quota_cores(folder) for folder in _cgroup_folders("cpu", root)]
    return min((quota for quota in quotas if quota is not None), default=None)


def _cgroup_free_bytes(folder: str) -> int | None:
    """What a control group's own limit leaves. Cached files count as free, since the system would drop them."""
    limit = _read_text(f"{folder}/memory.max") or _read_text(f"{folder}/memory.limit_in_bytes")
    used = _read_text(f"{folder}/memory.current") or _read_text(f"{folder}/memory.usage_in_bytes")
    if not limit.strip().isdigit():
        return None
    counts = dict(line.split() for line in _read_text(f"{folder}/memory.stat").splitlines())
    # In version 1, only the counts that begin with total_ include the groups below.
    cached_bytes = sum(int(counts.get(f"total_{name}") or counts.get(name, "0")) for name in _FILE_CACHE_COUNTS)
    return max(0, int(limit) - max(0, int(used or 0) - cached_bytes))


def available_memory_bytes(root: str = "") -> int:
    """What can still be allocated: free memory, within any container limit and `ulimit -v`."""
    import psutil

    limits = [psutil.virtual_memory().available]
    for folder in _cgroup_folders("memory", root):
        if (free_bytes := _cgroup_free_bytes(folder)) is not None:
            limits.append(free_bytes)
    if sys.platform == "linux":
        import resource

        address_space_bytes, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_space_bytes != resource.RLIM_INFINITY:
            limits.append(max(0, address_space_bytes - psutil.Process().memory_info().vms))
    return min(limits)


def cpu_identity() -> tuple[str, list[str]]:
    """The processor's name and its feature flags."""
    if sys.platform == "linux":
        return _linux_cpu_identity()
    elif sys.platform == "darwin":
        return _macos_cpu_identity()
    else:
        return _windows_cpu_identity()


def _linux_cpu_identity() -> tuple[str, list[str]]:
    """The first field of each pair is that of x86, and the second that of Arm."""
    import platform

    fields = _parse_fields(_read_text("/proc/cpuinfo"))
    name = fields.get("model name") or f"{platform.machine()} {fields.get('CPU part', '')}".strip()
    flags = fields.get("flags") or fields.get("Features", "")
    return name, flags.split()


def _macos_cpu_identity() -> tuple[str, list[str]]:
    import platform
    import subprocess

    sysctl = subprocess.run(["sysctl", "machdep.cpu.brand_string", "hw.optional"], capture_output=True, text=True)
    fields = _parse_fields(sysctl.stdout)
    flags = []
    for key, value in fields.items():
        if value == "1":
            _, _, feature = key.rpartition(".")  # The key is such as hw.optional.arm.FEAT_DotProd.
            flags.append(feature.lower().removeprefix("feat_"))
    return fields.get("machdep.cpu.brand_string", platform.machine()), flags


def _windows_cpu_identity() -> tuple[str, list[str]]:
    import platform

    is_present = ctypes.windll.kernel32.IsProcessorFeaturePresent  # type: ignore[attr-defined,unused-ignore]
    flags = [name for name, number in _WINDOWS_CPU_FEATURES.items() if is_present(number)]
    return platform.processor(), flags
