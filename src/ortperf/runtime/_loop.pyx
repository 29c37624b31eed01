"""Everything between two clock reads: the timed loop. It runs without the GIL and does not import NumPy."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t
from libc.stdio cimport FILE, fclose, fwrite
from libc.stdlib cimport free

from ortperf.runtime.calls cimport *

cdef extern from "stdio.h" nogil:
    FILE* fdopen(int, const char*)

ctypedef struct SpoolRow:
    int64_t latency_ns
    float submission_ns
    uint32_t data_set

ctypedef struct Feed:
    size_t input_count
    const char** input_names
    Handle* inputs
    Handle* outputs
    Handle binding


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    state[0] ^= state[0] << 13
    state[0] ^= state[0] >> 7
    state[0] ^= state[0] << 17
    return state[0]


def stop_on_signal():
    """From now on SIGUSR1 ends the loops after their current run."""
    listen_for_stop()


@cython.final
cdef class Tally:
    """One caller's latencies. Count, sum and extremes are exact; past the capacity the samples are thinned.

    One run at a random place in every `stride` consecutive runs is kept. So the samples stay in order, and cannot fall
    in step with something periodic, such as the rotation of data sets.
    """

    cdef int64_t* kept
    cdef int64_t capacity, length, countdown
    cdef uint64_t random
    cdef readonly int64_t stride, count, total_ns, min_ns, max_ns, end_ns

    def __cinit__(self, int64_t capacity, uint64_t seed):
        self.capacity = max(2, capacity + capacity % 2)
        self.kept = <int64_t*>zeroed(self.capacity, sizeof(int64_t))
        self.random = seed * 0x9E3779B97F4A7C15ULL | 1
        self.stride = 1
        self.min_ns = INT64_MAX

    def __dealloc__(self):
        free(self.kept)

    cdef inline void add(self, int64_t latency_ns) noexcept nogil:
        cdef int64_t place = self.count & (self.stride - 1)
        if place == 0:
            if self.length == self.capacity:
                self.halve()
            self.countdown = next_random(&self.random) >> 8 & (self.stride - 1)
        if place == self.countdown:
            self.kept[self.length] = latency_ns
            self.length += 1
        self.count += 1
        self.total_ns += latency_ns
        self.min_ns = min(self.min_ns, latency_ns)
        self.max_ns = max(self.max_ns, latency_ns)

    cdef void halve(self) noexcept nogil:
        cdef int64_t index
        self.length //= 2
        for index in range(self.length):
            self.kept[index] = self.kept[2 * index + (next_random(&self.random) >> 8 & 1)]
        self.stride *= 2

    def samples(self, int64_t stride):
        """The samples, thinned further to a stride that several callers share."""
        while self.stride < stride:
            self.halve()
        return [self.kept[index] for index in range(self.length)]


@cython.final
cdef class Pace:
    """What the callers of one Block share: the next run's number, and when to stop."""

    cdef int64_t next_run, end_run, deadline_ns, failed
    cdef readonly int64_t start_ns

    def __cinit__(self, int64_t first_run, runs, duration_ns):
        self.next_run = first_run
        self.end_run = INT64_MAX if runs is None else first_run + runs
        self.start_ns = now_ns()
        self.deadline_ns = INT64_MAX if duration_ns is None else self.start_ns + duration_ns


@cython.final
cdef class Caller:
    """One thread's way to run a session, with outputs of its own for each data set."""

    cdef RunCall run
    cdef RunBoundCall run_bound
    cdef BindCall bind_output
    cdef SynchronizeCall synchronize
    cdef ReleaseCall release_value, release_status
    cdef CopyCall copy
    cdef Handle session, options, env, fence_source, fence_target
    cdef size_t feed_count, output_count
    cdef Feed* feeds
    cdef const char** output_names
    cdef Handle* output_devices
    cdef bint* is_tensor
    cdef FILE* spool
    cdef object api, names
    cdef readonly bint reusing

    def __cinit__(self, api, size_t session, size_t run_options, list feeds, list outputs, fence=None):
        """`feeds` holds ({input name: value}, binding or 0), and `outputs` holds (name, is a tensor, device or 0)."""
        self.api, self.names = api, (feeds, outputs)
        self.run = <RunCall>address(api, "Run")
        self.run_bound = <RunBoundCall>address(api, "RunWithBinding")
        self.bind_output = <BindCall>address(api, "BindOutputToDevice")
        self.synchronize = <SynchronizeCall>address(api, "SynchronizeBoundOutputs")
        self.release_value = <ReleaseCall>address(api, "ReleaseValue")
        self.release_status = <ReleaseCall>address(api, "ReleaseStatus")
        self.session, self.options, self.reusing = <Handle>session, <Handle>run_options, True
        if fence:
            self.copy, self.env = <CopyCall>address(api, "CopyTensors"), <Handle><size_t>api.env
            self.fence_source, self.fence_target = <Handle><size_t>fence[0], <Handle><size_t>fence[1]
        self.output_count = len(outputs)
        self.output_names = <const char**>zeroed(self.output_count, sizeof(char*))
        self.output_devices = <Handle*>zeroed(self.output_count, sizeof(Handle))
        self.is_tensor = <bint*>zeroed(self.output_count, sizeof(bint))
        for index, (name, is_tensor, device) in enumerate(outputs):
            self.output_names[index], self.is_tensor[index] = name, is_tensor
            self.output_devices[index] = <Handle><size_t>device
        self.feeds = <Feed*>zeroed(len(feeds), sizeof(Feed))
        cdef Feed* feed
        for values, binding in feeds:
            feed = &self.feeds[self.feed_count]
            feed.outputs = <Handle*>zeroed(self.output_count, sizeof(Handle))
            self.feed_count += 1
            feed.input_count, feed.binding = len(values), <Handle><size_t>binding
            feed.input_names = <const char**>zeroed(feed.input_count, sizeof(char*))
            feed.inputs = <Handle*>zeroed(feed.input_count, sizeof(Handle))
            for index, (name, value) in enumerate(values.items()):
                feed.input_names[index], feed.inputs[index] = name, <Handle><size_t>value

    def __dealloc__(self):
        cdef size_t index, output
        for index in range(self.feed_count):
            for output in range(self.output_count):
                self.release_value(self.feeds[index].outputs[output])
            free(self.feeds[index].input_names)
            free(self.feeds[index].inputs)
            free(self.feeds[index].outputs)
        free(self.feeds)
        free(self.output_names)
        free(self.output_devices)
        free(self.is_tensor)

    cdef inline Status drop_outputs(self, Feed* feed) noexcept nogil:
        """Lets go of the outputs that cannot be written again. A reused sequence would silently grow."""
        cdef size_t index
        cdef Status status = NULL
        for index in range(self.output_count):
            if self.reusing and self.is_tensor[index]:
                continue
            if feed.binding == NULL:
                self.release_value(feed.outputs[index])
                feed.outputs[index] = NULL
            elif status == NULL:
                status = self.bind_output(feed.binding, self.output_names[index], self.output_devices[index])
        return status

    cdef inline Status time_one(self, Feed* feed, int64_t* start, int64_t* submitted, int64_t* end) noexcept nogil:
        cdef Status status = self.drop_outputs(feed)
        if status != NULL:
            return status
        if feed.binding == NULL:
            start[0] = now_ns()
            status = self.run(self.session, self.options, feed.input_names, feed.inputs, feed.input_count,
                              self.output_names, self.output_count, feed.outputs)
            end[0] = submitted[0] = now_ns()
        else:
            start[0] = now_ns()
            status = self.run_bound(self.session, self.options, feed.binding)
            submitted[0] = now_ns()
            if status == NULL:
                status = self.synchronize(feed.binding)
            if status == NULL and self.copy != NULL:
                status = self.copy(self.env, &self.fence_source, &self.fence_target, NULL, 1)
            end[0] = now_ns()
        return status

    cdef Status loop(self, Pace pace, Tally tally) noexcept nogil:
        cdef int64_t number, start = 0, submitted = 0, end = 0
        cdef SpoolRow row
        cdef Status status
        while end < pace.deadline_ns and not pace.failed and not stop_asked:
            number = fetch_add(&pace.next_run, 1)
            if number >= pace.end_run:
                break
            row.data_set = number % self.feed_count if self.feed_count > 1 else 0
            status = self.time_one(&self.feeds[row.data_set], &start, &submitted, &end)
            if status != NULL and self.reusing:
                # An output may have changed shape. Take fresh ones from now on; a real fault fails again.
                self.release_status(status)
                self.reusing = False
                status = self.time_one(&self.feeds[row.data_set], &start, &submitted, &end)
            if status != NULL:
                pace.failed = True
                return status
            tally.add(end - start)
            tally.end_ns = end
            if self.spool != NULL:
                row.latency_ns, row.submission_ns = end - start, submitted - start
                fwrite(&row, sizeof(row), 1, self.spool)
        return NULL

    def time(self, Pace pace not None, Tally tally not None, int spool=-1):
        """Runs until the pace says stop. `spool` is a descriptor that gets a row for each run and is then closed."""
        cdef Status status
        cdef FILE* file = fdopen(spool, "ab") if spool >= 0 else NULL
        self.spool = file
        with nogil:
            status = self.loop(pace, tally)
        self.spool = NULL
        if spool >= 0 and (file == NULL or fclose(file)):
            raise OSError("the timings could not be written to the temporary folder; is the disk full?")
        if status != NULL:
            raise self.api.failure(<size_t>status)

    def outputs(self, size_t data_set):
        """The values that the last unbound run of a data set left, or 0 for each if there was none."""
        return [<size_t>self.feeds[data_set].outputs[index] for index in range(self.output_count)]
