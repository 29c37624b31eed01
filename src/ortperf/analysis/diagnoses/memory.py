"""Why a model holds far more memory than it needs."""

from statistics import median

from ortperf.analysis.diagnoses.evidence import Evidence, Rule
from ortperf.analysis.diagnoses.wording import cure
from ortperf.schema.findings import FindingCode
from ortperf.units import byte_size, figure, plural

_NOTABLE_BYTES = 50_000_000
_GROWTH_OVER_FILE = 4  # Reading and packing the weights takes up to about three times their size.
_LARGE_OVER_USUAL = 4
_SHRINKAGE_ENTRY = "memory.enable_memory_arena_shrinkage"


def memory_held(seen: Evidence) -> str | None:
    """The runtime's pool never shrinks by itself, so one large input decides what is held from then on."""
    case = seen.summary
    session = seen.case.session
    workload = seen.case.workload
    if not case.held_rss_bytes or not case.load_rss_bytes or len(workload.sizes) < 2 or not seen.is_on_cpu:
        return None
    set_bytes = [workload.sizes[size].size_bytes for size in workload.size_of_set]
    held_bytes = case.held_rss_bytes.value - case.load_rss_bytes.value - sum(set_bytes)
    largest_over_usual = max(set_bytes) / max(1, median(set_bytes))
    gives_back = session.no_arena or _SHRINKAGE_ENTRY in session.run_config
    if gives_back or held_bytes < _NOTABLE_BYTES or largest_over_usual < _LARGE_OVER_USUAL:
        return None
    misplaced = " As a --config entry, that has no effect." if _SHRINKAGE_ENTRY in session.config else ""
    return (
        f"The largest input is {figure(largest_over_usual, 2)} times the usual size, and the runtime keeps the "
        f"{byte_size(held_bytes)} that it needed. To give memory back after each run, use --no-arena or "
        f"--run-config {_SHRINKAGE_ENTRY}=cpu:0.{misplaced}"
    )


def folding_grows(seen: Evidence) -> str | None:
    case = seen.summary
    count = seen.traits.repeated_constants
    if not count or not case.load_rss_bytes or not case.start_rss_bytes or not seen.is_on_cpu:
        return None
    added_bytes = case.load_rss_bytes.value - case.start_rss_bytes.value
    if added_bytes < _NOTABLE_BYTES + _GROWTH_OVER_FILE * seen.case.size_bytes:
        return None
    return (
        f"Loading a file of {byte_size(seen.case.size_bytes)} takes {byte_size(added_bytes)}, since the runtime "
        f"folds {plural(count, 'Tile or Expand node')} into large constants."
    ) + cure("Let the arithmetic broadcast", "broadcast")


RULES: dict[FindingCode, Rule] = {"memory-held": memory_held, "folding-grows": folding_grows}
