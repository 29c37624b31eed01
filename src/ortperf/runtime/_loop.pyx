"""Everything between two clock reads: the closed and open loops. They run without the GIL, and import no NumPy."""

cimport cython
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.math cimport log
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


def was_stopped():
    return bool(stop_asked)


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
cdef class Arrivals:
    """An open loop's requests. There is no generator thread: a free caller takes the next one and waits until it is due.

    Arrivals stop after `runs` or `duration_ns`, but not before the first.
    The queue then has a tenth as long again to drain.
    """

    cdef PyThread_type_lock lock
    cdef uint64_t random
    cdef double gap_ns, due_ns
    cdef bint poisson, failed
    cdef int64_t first_run, deadline_ns
    cdef readonly int64_t count, taken, start_ns, span_ns

    def __cinit__(self, int64_t first_run, runs, int64_t duration_ns, double rate, bint poisson, uint64_t seed):
        cdef int64_t most = INT64_MAX if runs is None else runs
        cdef bint by_time = runs is None
        self.lock = PyThread_allocate_lock()
        self.first_run, self.gap_ns, self.poisson = first_run, 1e9 / rate, poisson
        self.random = seed = seed * 0x9E3779B97F4A7C15ULL | 1
        while self.count < most and (self.advance() <= duration_ns or not by_time or not self.count):
            self.count += 1
        self.span_ns = duration_ns if by_time else <int64_t>self.due_ns
        self.random, self.due_ns = seed, 0
        self.span_ns = max(self.span_ns, <int64_t>self.advance())
        self.random, self.due_ns = seed, 0
        self.start_ns = now_ns() + WAKING_NS
        self.deadline_ns = self.start_ns + self.span_ns + max(self.span_ns // 10, 4 * WAKING_NS)

    def __dealloc__(self):
        PyThread_free_lock(self.lock)

    cdef inline double advance(self) noexcept nogil:
        cdef double uniform = ((next_random(&self.random) >> 11) + 1) / 9007199254740992.0
        self.due_ns += self.gap_ns * (-log(uniform) if self.poisson else 1)
        return self.due_ns

    cdef inline int64_t take(self, int64_t* due_ns) noexcept nogil:
        """The next request's number, or -1."""
        cdef int64_t number = -1
        PyThread_acquire_lock(self.lock, WAIT_LOCK)
        if self.taken < self.count and not self.failed and not stop_asked and (not self.taken or now_ns() < self.deadline_ns):
            number, due_ns[0] = self.first_run + self.taken, self.start_ns + <int64_t>self.advance()
            self.taken += 1
        PyThread_release_lock(self.lock)
        return number

    def unfinished(self):
        """Of those that were due by now."""
        cdef int64_t waiting = 0, elapsed_ns = now_ns() - self.start_ns
        while self.taken + waiting < self.count and self.advance() <= elapsed_ns:
            waiting += 1
        return waiting


cdef inline bint wait_until(int64_t due_ns) noexcept nogil:
    """Sleeps, as an idle server does, and spins only the last stretch. False if asked to stop meanwhile."""
    cdef int64_t left_ns = due_ns - now_ns()
    while left_ns > 0 and not stop_asked:
        if left_ns > WAKING_NS:
            sleep_ns(min(left_ns - WAKING_NS, 50000000))
        left_ns = due_ns - now_ns()
    return not stop_asked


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

    cdef inline Status time_run(self, Feed* feed, int64_t* start, int64_t* submitted, int64_t* end) noexcept nogil:
        cdef Status status = self.time_one(feed, start, submitted, end)
        if status != NULL and self.reusing:
            # An output may have changed shape. Take fresh ones from now on; a real fault fails again.
            self.release_status(status)
            self.reusing = False
            status = self.time_one(feed, start, submitted, end)
        return status

    def serve(self, Arrivals arrivals not None, Tally latency not None, Tally service not None, Tally waiting not None,
              Tally lateness not None):
        """The open loop. Latency counts from when a request was due; lateness is the wait of one that found a caller free."""
        cdef int64_t number, due = 0, start = 0, submitted = 0, end = 0
        cdef Status status = NULL
        cdef bint early
        with nogil:
            while True:
                number = arrivals.take(&due)
                early = now_ns() < due
                if number < 0 or not wait_until(due):
                    break
                status = self.time_run(&self.feeds[number % self.feed_count], &start, &submitted, &end)
                if status != NULL:
                    arrivals.failed = True
                    break
                latency.add(end - due)
                latency.end_ns = end
                service.add(end - start)
                waiting.add(start - due)
                if early:
                    lateness.add(start - due)
        if status != NULL:
            raise self.api.failure(<size_t>status)

    cdef Status loop(self, Pace pace, Tally tally) noexcept nogil:
        cdef int64_t number, start = 0, submitted = 0, end = 0
        cdef SpoolRow row
        cdef Status status
        while end < pace.deadline_ns and not pace.failed and not stop_asked:
            number = fetch_add(&pace.next_run, 1)
            if number >= pace.end_run:
                break
            row.data_set = number % self.feed_count if self.feed_count > 1 else 0
            status = self.time_run(&self.feeds[row.data_set], &start, &submitted, &end)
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
