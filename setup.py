"""Builds the Cython modules. Everything else about the package is in pyproject.toml."""

from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

NATIVE = Path("src/ortperf/runtime")

extensions = [
    Extension(
        f"ortperf.runtime.{source.stem}",
        [source.as_posix()],
        include_dirs=[NATIVE.as_posix(), numpy.get_include()],
        depends=[header.as_posix() for header in NATIVE.glob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_23_API_VERSION")],
    )
    for source in sorted(NATIVE.glob("*.pyx"))
]
directives = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True, "auto_pickle": False}

if __name__ == "__main__":  # The builds for Wine and for Debian roots in tests/ read the two values above.
    setup(ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=directives))
