"""Finding a leak by counting live allocations.

Resident memory is no use for this. It rises when the allocator touches another page, and a leak can hide in the free
memory that earlier tests left in the process.
"""

import gc
import sys

import psutil

_BATCHES = 5
_CALLS_IN_A_BATCH = 2000
_SMALLEST_ALLOCATION_BYTES = 16


def _allocated_bytes():
    """A lower bound: the C heap in use, and Python's small objects, which live outside it."""
    gc.collect()
    heap = psutil.heap_info()
    return heap.heap_used + heap.mmap_used + _SMALLEST_ALLOCATION_BYTES * sys.getallocatedblocks()


def leaks(call):
    """Whether memory stays allocated after each `call()`. A leak grows in every batch, and a cache stops growing."""
    for _ in range(_BATCHES):
        before = _allocated_bytes()
        for _ in range(_CALLS_IN_A_BATCH):
            call()
        if _allocated_bytes() - before < _CALLS_IN_A_BATCH:
            return False
    return True
