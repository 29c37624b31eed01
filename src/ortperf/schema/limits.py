"""Every limit on what users may ask for. Past one, the refusal is immediate. docs/limits.md lists them."""

THREADS = 1024
CALLERS = 1024
PROCESSES = 256
SLOWEST_RATE, RATE = 0.001, 1_000_000
# In an open loop, whose schedule is counted before it starts.
REQUESTS = 10**9
RUNS = 10**12
SECONDS = 30 * 24 * 3600
TOKENS = 1_000_000
RANK = 32
DIMENSION = 2**40
SEED = 2**63 - 1
# Values in a range with a step, which are held as a list.
STEPPED_VALUES = 1_000_000
# The share of available memory that the inputs may take: they are held here and in the worker.
INPUT_MEMORY_SHARE = 0.4
# Of more files, lines or rows than this, a sample is used.
ITEMS = 10_000
# Likewise of pictures and recordings that take more bytes than this, on disk or once they are prepared.
PREPARED_BYTES = 250_000_000
# Messages inside messages in a model file. Protobuf itself stops at 100.
NESTING = 100
# Nodes in a graph, with its functions inlined.
NODES = 2_000_000
# Cases in a sweep, and in a comparison, which keeps a process alive for each.
COMBINATIONS = 10_000
COMPARED = 64
# Cases in a profile, each of which needs a second, profiled process.
PROFILED = 4
ALWAYS_FITTING_BYTES = 1_000_000  # Asking the system for its free memory takes longer than reading so much.
