"""Everything between two clock reads: the closed and open loops. They run without the GIL, and import no NumPy."""

cimport cython
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.math cimport INFINITY, log
from libc.stdint cimport INT64_MAX, UINT32_MAX, int64_t, uint16_t, uint32_t, uint64_t
from libc.stdio cimport FILE, fclose, fwrite
from libc.stdlib cimport free
from libc.string cimport memcpy

from ortperf.runtime.calls cimport *

cdef extern from "stdio.h" nogil:
    FILE* fdopen(int, const char*)

cdef enum:
    # A waiting caller wakes this often, so that it notices a request to stop.
    LONGEST_SLEEP_NS = 50000000
    # After the last arrival, the queue may drain for the length of the test divided by this.
    DRAIN_DIVISOR = 10

# One row of the drop-in command's file of timings.
ctypedef struct SpoolRow:
    int64_t latency_ns
    float submission_ns
    uint32_t data_set

ctypedef struct Sample:
    int64_t latency_ns
    uint32_t data_set

# The clock before a run, when the runtime returned, and when the device had finished.
ctypedef struct RunClock:
    int64_t start_ns
    int64_t submitted_ns
    int64_t end_ns

# One data set, as the runtime takes it.
ctypedef struct Feed:
    size_t input_count
    const char** input_names
    Handle* inputs
    Handle binding


cdef inline uint64_t random_state(uint64_t seed) noexcept nogil:
    """Spreads a small seed over all 64 bits. The state of a xorshift generator must not be 0."""
    return seed * 0x9E3779B97F4A7C15ULL | 1


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    """A xorshift generator. Its lowest bits are weak, so callers shift them away."""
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
cdef class Order:
    """The data set of each run, by the run's number. After its last entry the order starts again."""

    cdef uint32_t* data_sets
    cdef int64_t length
    cdef uint32_t highest

    def __cinit__(self, list data_sets not None):
        self.highest = max(data_sets)
        self.length = len(data_sets)
        self.data_sets = <uint32_t*>zeroed(self.length, sizeof(uint32_t))
        for index, data_set in enumerate(data_sets):
            self.data_sets[index] = data_set

    def __dealloc__(self):
        free(self.data_sets)

    cdef inline uint32_t data_set_of(self, int64_t run) noexcept nogil:
        if self.length == 1:
            return self.data_sets[0]
        return self.data_sets[run % self.length]


@cython.final
cdef class Tally:
    """One caller's latencies. Count, sum and extremes are exact; past the capacity the samples are thinned.

    One run at a random place in every `stride` consecutive runs is kept. So the samples stay in order, and cannot fall
    in step with something periodic. Two tallies with the same seed and count keep the same runs.
    """

    cdef Sample* kept
    cdef int64_t capacity, length, kept_place
    cdef uint64_t random
    cdef readonly int64_t stride, count, total_ns, min_ns, max_ns, end_ns

    def __cinit__(self, int64_t capacity, uint64_t seed):
        self.capacity = max(2, capacity + capacity % 2)
        self.kept = <Sample*>zeroed(self.capacity, sizeof(Sample))
        self.random = random_state(seed)
        self.stride = 1
        self.min_ns = INT64_MAX

    def __dealloc__(self):
        free(self.kept)

    cdef inline void add(self, int64_t latency_ns, uint32_t data_set) noexcept nogil:
        cdef int64_t place = self.count & (self.stride - 1)
        if place == 0:
            if self.length == self.capacity:
                self.halve()
            self.kept_place = next_random(&self.random) >> 8 & (self.stride - 1)
        if place == self.kept_place:
            self.kept[self.length] = Sample(latency_ns, data_set)
            self.length += 1
        self.count += 1
        self.total_ns += latency_ns
        self.min_ns = min(self.min_ns, latency_ns)
        self.max_ns = max(self.max_ns, latency_ns)

    cdef void halve(self) noexcept nogil:
        """Keeps one at random of each two neighbours."""
        cdef int64_t index
        self.length //= 2
        for index in range(self.length):
            self.kept[index] = self.kept[2 * index + (next_random(&self.random) >> 8 & 1)]
        self.stride *= 2

    def thin_to(self, int64_t stride):
        """Thins the samples further, to a stride that several callers share."""
        while self.stride < stride:
            self.halve()

    def latencies_ns(self):
        return [self.kept[index].latency_ns for index in range(self.length)]

    def data_sets(self):
        return [self.kept[index].data_set for index in range(self.length)]


@cython.final
cdef class Pace:
    """What the callers of a closed loop share: the next run's number, and when to stop."""

    cdef Order order
    cdef int64_t next_run, end_run, deadline_ns, failed
    cdef readonly int64_t start_ns

    def __cinit__(self, Order order not None, int64_t first_run, runs, duration_ns):
        self.order = order
        self.next_run = first_run
        self.end_run = INT64_MAX if runs is None else first_run + runs
        self.start_ns = now_ns()
        self.deadline_ns = INT64_MAX if duration_ns is None else self.start_ns + duration_ns


@cython.final
cdef class Arrivals:
    """An open loop's requests. There is no generator thread: a free caller takes the next one and waits until it is due.

    Arrivals stop after `runs` or `duration_ns`, but not before the first. The queue then has a little time to drain.
    Even arrivals come early by `lead`, a share of their gap.
    """

    cdef Order order
    cdef PyThread_type_lock lock
    cdef uint64_t seed, random
    cdef double gap_ns, lead_ns, due_ns
    cdef bint poisson, failed
    cdef int64_t first_run, deadline_ns
    cdef readonly int64_t count, taken, start_ns, span_ns

    def __cinit__(self, Order order not None, int64_t first_run, runs, int64_t duration_ns, double rate, bint poisson,
                  uint64_t seed, double lead=0):
        self.lock = PyThread_allocate_lock()
        self.order = order
        self.first_run = first_run
        self.gap_ns = 1e9 / rate
        self.lead_ns = 0 if poisson else lead * self.gap_ns
        self.poisson = poisson
        self.seed = seed
        if runs is None:
            self.count = max(1, self.count_within(duration_ns))
            self.span_ns = max(duration_ns, self.due_time_of(1))
        else:
            self.count = runs
            self.span_ns = self.due_time_of(runs)
        self.rewind()
        self.start_ns = now_ns() + WAKING_NS
        self.deadline_ns = self.start_ns + self.span_ns + max(self.span_ns // DRAIN_DIVISOR, 4 * WAKING_NS)

    def __dealloc__(self):
        PyThread_free_lock(self.lock)

    cdef void rewind(self) noexcept:
        self.random = random_state(self.seed)
        self.due_ns = -self.lead_ns

    cdef inline double advance(self) noexcept nogil:
        """Draws the next request, and returns when it is due."""
        cdef double uniform = ((next_random(&self.random) >> 11) + 1) / 9007199254740992.0  # 53 bits, above 0.
        self.due_ns += self.gap_ns * (-log(uniform) if self.poisson else 1)
        return self.due_ns

    cdef int64_t count_within(self, int64_t duration_ns) noexcept:
        cdef int64_t count = 0
        self.rewind()
        while self.advance() <= duration_ns:
            count += 1
        return count

    cdef int64_t due_time_of(self, int64_t request) noexcept:
        """Requests count from 1."""
        cdef int64_t drawn
        self.rewind()
        for drawn in range(request):
            self.advance()
        return <int64_t>self.due_ns

    cdef inline bint has_more(self) noexcept nogil:
        if self.taken == self.count or self.failed or stop_asked:
            return False
        return self.taken == 0 or now_ns() < self.deadline_ns

    cdef inline int64_t take(self, int64_t* due_ns) noexcept nogil:
        """The next request's run number, or -1."""
        cdef int64_t run = -1
        PyThread_acquire_lock(self.lock, WAIT_LOCK)
        if self.has_more():
            run = self.first_run + self.taken
            due_ns[0] = self.start_ns + <int64_t>self.advance()
            self.taken += 1
        PyThread_release_lock(self.lock)
        return run

    def unfinished(self):
        """Counts the requests that were due by now, and that no caller took."""
        cdef int64_t waiting = 0
        cdef int64_t elapsed_ns = now_ns() - self.start_ns
        while self.taken + waiting < self.count and self.advance() <= elapsed_ns:
            waiting += 1
        return waiting


cdef inline bint wait_until(int64_t due_ns) noexcept nogil:
    """Sleeps, as an idle server does, and spins only the last stretch. False if asked to stop meanwhile."""
    cdef int64_t left_ns = due_ns - now_ns()
    while left_ns > 0 and not stop_asked:
        if left_ns > WAKING_NS:
            sleep_ns(min(left_ns - WAKING_NS, LONGEST_SLEEP_NS))
        left_ns = due_ns - now_ns()
    return not stop_asked


include "loop/script_loop.pxi"


@cython.final
cdef class Caller:
    """One thread's way to run a session. It holds the outputs of its last run, and of no other.

    With one data set, each run writes into the last one's tensors. With several, each run takes fresh ones.
    If it has a `script_loop`, that does the work of a run.
    """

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
    cdef Handle* output_values
    cdef Handle* output_devices
    cdef bint* is_tensor
    cdef bint reuses_outputs
    cdef FILE* spool
    cdef object api
    cdef object name_owners  # The C strings point into these.
    cdef public ScriptLoop script_loop
    # Under graph capture all data sets share one binding. This copies a set into it, and returns a status.
    cdef public object refill
    cdef readonly uint32_t last_set
    cdef readonly int64_t runs
    cdef readonly int64_t last_submission_ns  # Of a bound run: how long the runtime took to hand it to the device.

    def __cinit__(self, api, size_t session, size_t run_options, list feeds, list outputs, fence=None):
        """`feeds` holds ({input name: value}, binding or 0), and `outputs` holds (name, is a tensor, device or 0)."""
        self.api = api
        self.name_owners = feeds, outputs
        self.session = <Handle>session
        self.options = <Handle>run_options
        self.reuses_outputs = len(feeds) == 1
        self.run = <RunCall>address(api, "Run")
        self.run_bound = <RunBoundCall>address(api, "RunWithBinding")
        self.bind_output = <BindCall>address(api, "BindOutputToDevice")
        self.synchronize = <SynchronizeCall>address(api, "SynchronizeBoundOutputs")
        self.release_value = <ReleaseCall>address(api, "ReleaseValue")
        self.release_status = <ReleaseCall>address(api, "ReleaseStatus")
        if fence:
            self.copy = <CopyCall>address(api, "CopyTensors")
            self.env = <Handle><size_t>api.env
            self.fence_source = <Handle><size_t>fence[0]
            self.fence_target = <Handle><size_t>fence[1]
        self.store_outputs(outputs)
        self.store_feeds(feeds)

    cdef store_outputs(self, list outputs):
        self.output_names = <const char**>zeroed(len(outputs), sizeof(char*))
        self.output_values = <Handle*>zeroed(len(outputs), sizeof(Handle))
        self.output_devices = <Handle*>zeroed(len(outputs), sizeof(Handle))
        self.is_tensor = <bint*>zeroed(len(outputs), sizeof(bint))
        self.output_count = len(outputs)
        for index, (name, is_tensor, device) in enumerate(outputs):
            self.output_names[index] = name
            self.is_tensor[index] = is_tensor
            self.output_devices[index] = <Handle><size_t>device

    cdef store_feeds(self, list feeds):
        cdef Feed* feed
        self.feeds = <Feed*>zeroed(len(feeds), sizeof(Feed))
        for values, binding in feeds:
            feed = &self.feeds[self.feed_count]
            self.feed_count += 1
            feed.binding = <Handle><size_t>binding
            feed.input_count = len(values)
            feed.input_names = <const char**>zeroed(feed.input_count, sizeof(char*))
            feed.inputs = <Handle*>zeroed(feed.input_count, sizeof(Handle))
            for index, (name, value) in enumerate(values.items()):
                feed.input_names[index] = name
                feed.inputs[index] = <Handle><size_t>value

    def __dealloc__(self):
        cdef size_t index
        for index in range(self.output_count):
            self.release_value(self.output_values[index])
        for index in range(self.feed_count):
            free(self.feeds[index].input_names)
            free(self.feeds[index].inputs)
        free(self.feeds)
        free(self.output_names)
        free(self.output_values)
        free(self.output_devices)
        free(self.is_tensor)

    cdef int check_order(self, Order order) except -1:
        if order.highest >= self.feed_count:
            raise IndexError("the order names a data set that was not fed")
        return 0

    cdef inline Status drop_outputs(self) noexcept nogil:
        """Lets go of the last run's outputs, unless they can be written again. A reused sequence would silently grow."""
        cdef Handle binding = self.feeds[self.last_set].binding
        cdef Status status = NULL
        cdef size_t index
        for index in range(self.output_count):
            if (self.reuses_outputs and self.is_tensor[index]) or self.refill is not None:
                continue
            if binding == NULL:
                self.release_value(self.output_values[index])
                self.output_values[index] = NULL
            elif status == NULL:
                status = self.bind_output(binding, self.output_names[index], self.output_devices[index])
        return status

    cdef inline Status attempt_run(self, uint32_t data_set, RunClock* clock) noexcept nogil:
        cdef Feed* feed = &self.feeds[data_set]
        cdef Status status = self.drop_outputs()
        if status == NULL and self.refill is not None and data_set != self.last_set:
            with gil:
                status = <Status><size_t>self.refill(data_set)
        if status != NULL:
            return status
        self.last_set = data_set
        self.runs += 1
        if feed.binding == NULL:
            clock.start_ns = now_ns()
            status = self.run(self.session, self.options, feed.input_names, feed.inputs, feed.input_count,
                              self.output_names, self.output_count, self.output_values)
            clock.end_ns = clock.submitted_ns = now_ns()
        else:
            clock.start_ns = now_ns()
            status = self.run_bound(self.session, self.options, feed.binding)
            clock.submitted_ns = now_ns()
            if status == NULL:
                status = self.synchronize(feed.binding)
            if status == NULL and self.copy != NULL:
                status = self.copy(self.env, &self.fence_source, &self.fence_target, NULL, 1)
            clock.end_ns = now_ns()
            self.last_submission_ns = clock.submitted_ns - clock.start_ns
        return status

    cdef inline Status time_run(self, uint32_t data_set, RunClock* clock) noexcept nogil:
        cdef Status status
        if self.script_loop is not None:
            self.last_set = data_set
            self.runs += 1
            return self.script_loop.run_once(data_set, clock)
        status = self.attempt_run(data_set, clock)
        if status != NULL and self.reuses_outputs and self.refill is None:
            # An output may have changed shape. Take fresh ones from now on; a real fault fails again.
            self.release_status(status)
            self.reuses_outputs = False
            status = self.attempt_run(data_set, clock)
        return status

    cdef inline Status time_request(self, uint32_t data_set, int64_t due_ns, RunClock* clock) noexcept nogil:
        """A generation's first token includes the wait. A chain's stages do not."""
        cdef Status status
        if self.script_loop is None or self.script_loop.times_steps:
            return self.time_run(data_set, clock)
        self.script_loop.due_ns = due_ns
        status = self.time_run(data_set, clock)
        self.script_loop.due_ns = 0
        return status

    def serve(self, Arrivals arrivals not None, Tally latency not None, Tally service not None, Tally waiting not None,
              Tally lateness not None):
        """The open loop. Latency counts from when a request was due; lateness is the wait of one that found a caller free."""
        cdef RunClock clock = RunClock(0, 0, 0)
        cdef Status status = NULL
        cdef int64_t run
        cdef int64_t due_ns = 0
        cdef uint32_t data_set
        cdef bint was_free
        self.check_order(arrivals.order)
        with nogil:
            while True:
                run = arrivals.take(&due_ns)
                was_free = now_ns() < due_ns
                if run < 0 or not wait_until(due_ns):
                    break
                data_set = arrivals.order.data_set_of(run)
                status = self.time_request(data_set, due_ns, &clock)
                if status != NULL:
                    arrivals.failed = True
                    break
                latency.add(clock.end_ns - due_ns, data_set)
                latency.end_ns = clock.end_ns
                service.add(clock.end_ns - clock.start_ns, data_set)
                waiting.add(clock.start_ns - due_ns, data_set)
                if was_free:
                    lateness.add(clock.start_ns - due_ns, data_set)
        if status != NULL:
            raise self.api.failure(<size_t>status)

    cdef Status closed_loop(self, Pace pace, Tally tally) noexcept nogil:
        cdef RunClock clock = RunClock(0, 0, 0)
        cdef SpoolRow row
        cdef Status status
        cdef int64_t run
        while clock.end_ns < pace.deadline_ns and not pace.failed and not stop_asked:
            run = fetch_add(&pace.next_run, 1)
            if run >= pace.end_run:
                break
            row.data_set = pace.order.data_set_of(run)
            status = self.time_run(row.data_set, &clock)
            if status != NULL:
                pace.failed = True
                return status
            row.latency_ns = clock.end_ns - clock.start_ns
            tally.add(row.latency_ns, row.data_set)
            tally.end_ns = clock.end_ns
            if self.spool != NULL:
                row.submission_ns = clock.submitted_ns - clock.start_ns
                fwrite(&row, sizeof(row), 1, self.spool)
        return NULL

    def time(self, Pace pace not None, Tally tally not None, int spool=-1):
        """Runs until the pace says stop. `spool` is a descriptor that gets a row for each run and is then closed."""
        cdef Status status
        self.check_order(pace.order)
        cdef FILE* file = fdopen(spool, "ab") if spool >= 0 else NULL
        self.spool = file
        with nogil:
            status = self.closed_loop(pace, tally)
        self.spool = NULL
        if spool >= 0 and (file == NULL or fclose(file)):
            raise OSError("the disk may be full")
        if status != NULL:
            raise self.api.failure(<size_t>status)

    def outputs(self):
        """The values that the last run left, which was of `last_set`. Each is 0 if that run was bound."""
        return [<size_t>self.output_values[index] for index in range(self.output_count)]
