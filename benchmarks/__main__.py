"""python -m benchmarks [NAME ...]: prints each figure beside its target, and exits 1 if one is missed."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from ortperf.engine.host import describe_machine

names = sys.argv[1:] or sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
machine, missed = describe_machine(), False
print(f"{machine.cpu}, {machine.usable_cpus} usable CPUs, {machine.system}")
for name in names:
    print(f"\n{name}")
    with tempfile.TemporaryDirectory() as folder:
        for figure in import_module(f"benchmarks.bench_{name}").figures(Path(folder)):
            print(figure, flush=True)
            missed |= not figure.met
sys.exit(missed)
