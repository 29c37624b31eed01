"""Speed and memory targets, as ratios measured side by side. `make bench` runs them all; keep the machine idle."""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(Path(__file__).parent.parent / "tests"))  # For its models.
