"""Two Debian systems in folders: one whose runtime has DNNL and XNNPACK, and one for Arm, which qemu runs.

roots.py prepare    Unpacks both, with ortperf's base dependencies, and builds the native modules for each.
roots.py install    Copies the Python sources into them.

Everything is written under .tools/roots. There, ARCH/enter is that system's Python, in namespaces of its own.
No package's scripts run, and this machine's own packages are not touched.
"""

import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

HOME = Path(__file__).parents[2] / ".tools/roots"
SUITE = "trixie"
PYTHON = "3.13"
SITE = f"usr/local/lib/python{PYTHON}/dist-packages"
BUILD_TOOLS = HOME / "build-tools"
COMMON_PACKAGES = ("python3", "libpython3-dev", "libstdc++6")
GLIBC_MINORS = range(17, 42)
# binfmt_misc's rule for a 64-bit Arm program: the start of its ELF header, and the bits of that which count.
ARM_MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
ARM_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"


class System(NamedTuple):
    architecture: str  # As Debian names it.
    machine: str
    packages: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()

    @property
    def root(self) -> Path:
        return HOME / self.architecture / "root"

    @property
    def python(self) -> Path:
        return HOME / self.architecture / "enter"


X86 = System("amd64", "x86_64", ("libonnxruntime1.21", "qemu-user"), ("onnxruntime-qnn==2.7.0",))
ARM = System("arm64", "aarch64")


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def debian_mirror() -> str:
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    return subprocess.check_output(query, text=True).split()[0]


def unpack_packages(system: System) -> None:
    apt = HOME / system.architecture / "apt"
    for folder in ("lists/partial", "archives/partial", "none"):
        (apt / folder).mkdir(parents=True)
    (apt / "status").touch()
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (apt / "sources.list").write_text(f"deb [signed-by={keyring}] {debian_mirror()} {SUITE} main\n")
    (apt / "apt.conf").write_text(
        f'Dir::State "{apt}"; Dir::State::status "{apt}/status"; Dir::Cache "{apt}"; Debug::NoLocking "true";\n'
        f'Dir::Etc::sourcelist "{apt}/sources.list"; Dir::Etc::sourceparts "{apt}/none"; APT::Sandbox::User "root";\n'
        f'APT::Architecture "{system.architecture}"; APT::Architectures "{system.architecture}";\n'
    )
    apt_get = ("apt-get", "-qq", "-c", apt / "apt.conf")
    run(*apt_get, "update")
    run(*apt_get, "install", "--download-only", "--no-install-recommends", *COMMON_PACKAGES, *system.packages)
    for package in apt.glob("archives/*.deb"):
        run("dpkg-deb", "--extract", package, system.root)
    for folder in ("bin", "lib", "lib64"):
        (system.root / folder).symlink_to(f"usr/{folder}")
    shutil.rmtree(apt)


def install_into(folder: Path, *arguments: str) -> None:
    run(sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target", folder, *arguments)


def install_wheels(system: System, requirements: list[str]) -> None:
    platforms = [f"--platform=manylinux_2_{minor}_{system.machine}" for minor in GLIBC_MINORS]
    platforms.append(f"--platform=manylinux2014_{system.machine}")
    wheels_only = "--python-version", PYTHON, "--only-binary", ":all:"
    install_into(system.root / SITE, *platforms, *wheels_only, *requirements, *system.wheels)


def compile_modules(system: System) -> None:
    from Cython.Build import cythonize

    setup = runpy.run_path("setup.py")
    extensions = cythonize(setup["extensions"], build_dir=str(HOME / "build"), compiler_directives=setup["directives"])
    headers = [setup["NATIVE"], system.root / f"usr/include/python{PYTHON}", system.root / SITE / "numpy/_core/include"]
    flags = [f"--target={system.machine}-linux-gnu", "-shared", "-O2", "-w", *(f"-I{folder}" for folder in headers)]
    for extension in extensions:
        module = system.root / SITE / f"{extension.name.replace('.', '/')}.so"
        module.parent.mkdir(parents=True, exist_ok=True)
        macros = [f"-D{name}={value}" for name, value in extension.define_macros]
        last_headers = "-idirafter", system.root / "usr/include"
        run(BUILD_TOOLS / "ziglang/zig", "cc", *flags, *last_headers, *macros, *extension.sources, "-o", module)


def write_entrance(system: System) -> None:
    """The temporary folder is shared, so that tests can hand over files."""
    root = shlex.quote(str(system.root))
    steps = []
    for folder in ("dev", "proc", "sys", "tmp"):
        (system.root / folder).mkdir(exist_ok=True)
        steps.append(f"mount --rbind /{folder} {root}/{folder}")
    if system is ARM:
        rule = f":arm:M::{ARM_MAGIC}:{ARM_MASK}:{X86.root}/usr/bin/qemu-aarch64:F"
        steps.append("mount -t binfmt_misc none /proc/sys/fs/binfmt_misc")
        steps.append(f"printf %s {shlex.quote(rule)} > /proc/sys/fs/binfmt_misc/register")
    steps.append(f'PATH=$PATH:/usr/sbin exec chroot {root} /usr/bin/python3 "$@"')
    script = shlex.quote(" && ".join(steps))
    system.python.write_text(f'#!/bin/sh\nexec unshare --map-root-user --mount sh -c {script} sh "$@"\n')
    system.python.chmod(0o755)


def prepare() -> None:
    shutil.rmtree(HOME, ignore_errors=True)
    settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
    project = settings["project"]
    install_into(BUILD_TOOLS, "ziglang", *settings["build-system"]["requires"])
    sys.path.insert(0, str(BUILD_TOOLS))
    for system in (X86, ARM):
        unpack_packages(system)
        install_wheels(system, [*project["dependencies"], *project["optional-dependencies"]["cpu"]])
        compile_modules(system)
        write_entrance(system)


def install() -> None:
    for system in (X86, ARM):
        package = system.root / SITE / "ortperf"
        for stale in package.rglob("*.py"):
            stale.unlink()
        shutil.copytree("src/ortperf", package, ignore=shutil.ignore_patterns("*.so", "*.pyc"), dirs_exist_ok=True)


if __name__ == "__main__":
    {"prepare": prepare, "install": install}[sys.argv[1]]()
