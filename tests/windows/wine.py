"""Runs the Windows build of ortperf under Wine. 'make test-windows' calls each step, from the repository's root.

wine.py prepare       Makes a Windows Python, and a virtual environment that has ortperf's dependencies.
wine.py compile       Builds the native modules with MinGW.
wine.py install       Packs them and the Python sources as a wheel, which the environment's own pip installs.
wine.py python ...    Runs the environment's Python.

Everything is written under .tools/windows.
"""

import io
import os
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HOME = Path(".tools/windows").absolute()
BASE_PYTHON = HOME / "python"
ENVIRONMENT = HOME / "venv"
PYTHON = ENVIRONMENT / "Scripts" / "python.exe"
SITE_PACKAGES = ENVIRONMENT / "Lib" / "site-packages"
BUILD_TOOLS = HOME / "build-tools"
BUILD = HOME / "build"
SOURCES = Path("src")

PYTHON_VERSION = "3.11"
PYTHON_TAG = PYTHON_VERSION.replace(".", "")
WHEEL_TAG = f"cp{PYTHON_TAG}-cp{PYTHON_TAG}-win_amd64"
COMPILER = "x86_64-w64-mingw32-gcc"
PROGRAMS = ("wine", COMPILER, "micromamba")
# pip reads a requirement's markers as on Linux, so it would leave out colorama, which click and pytest need there.
TEST_REQUIREMENTS = ("pip", "pytest", "hypothesis", "colorama")
PACKAGE_SUFFIXES = (".py", ".json", ".html")
WINE_SETTINGS = {
    "WINEPREFIX": str(HOME / "prefix"),
    "WINEDEBUG": "-all",
    # No .NET, browser, menu entries or crash dialog. NumPy needs Microsoft's C runtime, which comes with Python.
    "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=;winedbg.exe=;ucrtbase=n,b",
    "LC_ALL": "C.UTF-8",  # Wine stores file names in this encoding.
}


def run(*command: str | Path) -> None:
    if code := subprocess.run(command, env=os.environ | WINE_SETTINGS).returncode:
        sys.exit(code)


def run_in_wine(*command: str | Path) -> None:
    """Windows Python cannot start with a Linux file as its output, so the output goes through a pipe."""
    with subprocess.Popen(
        ["wine", *command],
        env=os.environ | WINE_SETTINGS,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout
        while output := os.read(process.stdout.fileno(), io.DEFAULT_BUFFER_SIZE):
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
    if process.returncode:
        sys.exit(process.returncode)


def pyproject() -> dict[str, Any]:
    return tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))


def install_into(folder: Path, *arguments: str) -> None:
    run(sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target", folder, *arguments)


def prepare() -> None:
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"These programs are not installed: {', '.join(missing)}. docs/install.md says where to get them.")
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    windows_python = ("-c", "conda-forge", "--platform", "win-64", f"python={PYTHON_VERSION}")
    run("micromamba", "create", "-y", "-q", "-p", BASE_PYTHON, *windows_python)
    run_in_wine("winecfg", "-v", "win10")
    run_in_wine(BASE_PYTHON / "python.exe", "-m", "venv", "--without-pip", os.path.relpath(ENVIRONMENT))
    project = pyproject()["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["cpu"], *TEST_REQUIREMENTS]
    windows_wheels = ("--platform", "win_amd64", "--python-version", PYTHON_VERSION, "--only-binary", ":all:")
    install_into(SITE_PACKAGES, *windows_wheels, *requirements)
    install_into(BUILD_TOOLS, *pyproject()["build-system"]["requires"])


def universal_runtime_flags() -> list[str]:
    """MinGW links an older C runtime by default. Python's must be used, since file descriptors belong to a runtime."""
    default_specs = subprocess.run([COMPILER, "-dumpspecs"], capture_output=True, text=True, check=True).stdout
    specs = BUILD / "ucrt.specs"
    specs.write_text(default_specs.replace("-lmsvcrt", "-lucrt"))
    return [f"-specs={specs}", "-D_UCRT", "-D__MSVCRT_VERSION__=0xE00"]


def compile_modules() -> None:
    sys.path.insert(0, str(BUILD_TOOLS))
    from Cython.Build import cythonize

    shutil.rmtree(BUILD, ignore_errors=True)
    BUILD.mkdir()
    setup = runpy.run_path("setup.py")
    extensions = cythonize(setup["extensions"], build_dir=str(BUILD), compiler_directives=setup["directives"])
    headers = [setup["NATIVE"], BASE_PYTHON / "include", SITE_PACKAGES / "numpy" / "_core" / "include"]
    flags = ["-shared", "-O1", "-DMS_WIN64", *universal_runtime_flags(), *(f"-I{folder}" for folder in headers)]
    python_library = BASE_PYTHON / f"python{PYTHON_TAG}.dll"

    def link(extension: Any) -> None:
        macros = [f"-D{name}={value}" for name, value in extension.define_macros]
        module = BUILD / f"{extension.name.replace('.', '/')}.pyd"
        module.parent.mkdir(parents=True, exist_ok=True)
        run(COMPILER, *flags, *macros, *extension.sources, python_library, "-o", module)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(link, extensions))


def pack_wheel() -> Path:
    version = runpy.run_path(str(SOURCES / "ortperf" / "__init__.py"))["__version__"]
    scripts = [f"{name} = {function}" for name, function in pyproject()["project"]["scripts"].items()]
    metadata = {
        "METADATA": ["Metadata-Version: 2.1", "Name: ortperf", f"Version: {version}"],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: false", f"Tag: {WHEEL_TAG}"],
        "entry_points.txt": ["[console_scripts]", *scripts],
        "RECORD": [],  # pip writes its own.
    }
    path = BUILD / f"ortperf-{version}-{WHEEL_TAG}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for source in (SOURCES / "ortperf").rglob("*"):
            if source.suffix in PACKAGE_SUFFIXES:
                wheel.write(source, source.relative_to(SOURCES))
        for module in BUILD.rglob("*.pyd"):
            wheel.write(module, module.relative_to(BUILD))
        for name, lines in metadata.items():
            wheel.writestr(f"ortperf-{version}.dist-info/{name}", "".join(f"{line}\n" for line in lines))
    return path


def install() -> None:
    offline = ("--no-index", "--no-deps", "--disable-pip-version-check")
    wheel = os.path.relpath(pack_wheel())
    run_in_wine(PYTHON, "-m", "pip", "--isolated", "install", "-q", "--force-reinstall", *offline, wheel)


def main() -> None:
    match sys.argv[1:]:
        case ["prepare"]:
            prepare()
        case ["compile"]:
            compile_modules()
        case ["install"]:
            install()
        case ["python", *arguments]:
            run_in_wine(PYTHON, *arguments)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
