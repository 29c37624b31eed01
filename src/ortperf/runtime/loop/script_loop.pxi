# Executes a script: runs of one or more sessions that pass values on through slots. worker/scripts.py builds one.

ctypedef Status (*GetCall)(Handle, void*) noexcept nogil
ctypedef Status (*FreeCall)(Handle, void*) noexcept nogil
ctypedef Status (*BoundValuesCall)(Handle, Handle, Handle**, size_t*) noexcept nogil

cdef enum:
    NO_PICK = -1
    HALF_SIGN = 0x8000
    # The marks of a suppressed token.
    NEVER = 1
    NOT_FIRST = 2

ctypedef struct Slot:
    Handle value
    Handle first_value  # It is only borrowed. Any other value is a run's output, and is owned.
    bint in_place

# Copies some columns of a table, row by row, into an input's buffer.
ctypedef struct ColumnCopy:
    const char* source
    char* target
    size_t rows
    size_t table_row_bytes
    size_t row_bytes

ctypedef struct Step:
    Handle session
    Handle run_options
    Handle binding  # NULL on the CPU, where a plain run is quicker.
    size_t copy_count
    ColumnCopy* copies
    size_t input_count
    const char** input_names
    Slot** inputs
    size_t output_count
    const char** output_names
    Slot** outputs  # The first holds the logits, if there are any.
    Handle* output_memories
    bint yields_token
    bint is_first_token
    int64_t pick_column

# One data set's timed unit.
ctypedef struct Unit:
    size_t length
    Step** steps
    const char* tokens  # Its own content of the token table, or NULL.
    uint32_t first_number  # Its later tokens are numbered on from this.

# The table of tokens that the steps read, and that a greedy generation fills in.
ctypedef struct TokenTable:
    char* data
    size_t rows
    size_t columns
    size_t token_bytes
    size_t vocabulary
    size_t logit_bytes
    const unsigned char* marks  # For each token of the vocabulary.


cdef inline uint16_t half_rank(uint16_t bits) noexcept nogil:
    """Orders float16 or bfloat16 numbers as their values are ordered."""
    return ~bits if bits & HALF_SIGN else bits | HALF_SIGN


cdef size_t top_index(const char* logits, TokenTable* table, int barred) noexcept nogil:
    """The first of the highest, as NumPy's argmax has it, among the tokens that have none of these marks."""
    cdef size_t index
    cdef size_t top = 0
    cdef const float* floats = <const float*>logits
    cdef const uint16_t* halves = <const uint16_t*>logits
    cdef float highest = -INFINITY
    cdef uint16_t highest_rank = 0
    if table.logit_bytes == sizeof(uint16_t):
        for index in range(table.vocabulary):
            if half_rank(halves[index]) > highest_rank and not table.marks[index] & barred:
                highest_rank = half_rank(halves[index])
                top = index
        return top
    for index in range(table.vocabulary):
        if floats[index] > highest and not table.marks[index] & barred:
            highest = floats[index]
            top = index
    return top


@cython.final
cdef class ScriptLoop:
    """One caller's slots and steps. Each data set has a unit, which lists some of the steps."""

    cdef RunCall run
    cdef RunBoundCall run_bound
    cdef BindCall bind_input, bind_output, bind_output_to_device
    cdef BoundValuesCall get_bound_values
    cdef SynchronizeCall synchronize
    cdef CopyCall copy
    cdef GetCall get_data, get_layout, get_element_count
    cdef FreeCall free_memory
    cdef ReleaseCall release_value, release_layout, clear_inputs, clear_outputs
    cdef Handle env, allocator, fence_source, fence_target

    cdef Slot* slots
    cdef size_t slot_count
    cdef Step* steps
    cdef size_t step_count
    cdef Unit* units
    cdef size_t unit_count
    cdef bint restarts
    cdef TokenTable table
    cdef Handle* run_inputs
    cdef Handle* run_outputs

    cdef object api
    cdef list owners  # The memory that the structures point into.
    cdef public bint times_steps  # Each step then goes into `later_tokens`, under its number.
    cdef public Tally first_tokens, later_tokens
    cdef public size_t most_steps, most_tokens  # A unit ends early after this many.
    cdef int64_t due_ns  # In an open loop, the first token counts from here.

    def __cinit__(self, api, list slots, list steps, list units, bint restarts, table, fence):
        """`slots` holds (first value or 0, whether it is in place). The others have the fields of their structures."""
        self.api = api
        self.owners = [steps, units, table]
        self.look_up_calls(api)
        if fence:
            self.copy = <CopyCall>address(api, "CopyTensors")
            self.fence_source = <Handle><size_t>fence[0]
            self.fence_target = <Handle><size_t>fence[1]
        if table:
            self.table = TokenTable(<char*><size_t>table[0], table[1], table[2], table[3], table[4], table[5], table[6])
        self.most_steps = self.most_tokens = UINT32_MAX
        self.restarts = restarts
        self.first_tokens = Tally(0, 0)
        self.later_tokens = Tally(0, 0)
        self.slots = <Slot*>self.allocate(len(slots), sizeof(Slot))
        self.slot_count = len(slots)
        for index, (value, in_place) in enumerate(slots):
            self.slots[index] = Slot(<Handle><size_t>value, <Handle><size_t>value, in_place)
        self.steps = <Step*>self.allocate(len(steps), sizeof(Step))
        self.step_count = len(steps)
        for index, step in enumerate(steps):
            self.store_step(&self.steps[index], step)
        self.units = <Unit*>self.allocate(len(units), sizeof(Unit))
        self.unit_count = len(units)
        for index, unit in enumerate(units):
            self.store_unit(&self.units[index], unit)
        self.run_inputs = <Handle*>self.allocate(max([len(step.inputs) for step in steps]), sizeof(Handle))
        self.run_outputs = <Handle*>self.allocate(max([len(step.outputs) for step in steps]), sizeof(Handle))

    cdef look_up_calls(self, api):
        self.run = <RunCall>address(api, "Run")
        self.run_bound = <RunBoundCall>address(api, "RunWithBinding")
        self.bind_input = <BindCall>address(api, "BindInput")
        self.bind_output = <BindCall>address(api, "BindOutput")
        self.bind_output_to_device = <BindCall>address(api, "BindOutputToDevice")
        self.get_bound_values = <BoundValuesCall>address(api, "GetBoundOutputValues")
        self.synchronize = <SynchronizeCall>address(api, "SynchronizeBoundOutputs")
        self.get_data = <GetCall>address(api, "GetTensorMutableData")
        self.get_layout = <GetCall>address(api, "GetTensorTypeAndShape")
        self.get_element_count = <GetCall>address(api, "GetTensorShapeElementCount")
        self.free_memory = <FreeCall>address(api, "AllocatorFree")
        self.release_value = <ReleaseCall>address(api, "ReleaseValue")
        self.release_layout = <ReleaseCall>address(api, "ReleaseTensorTypeAndShapeInfo")
        self.clear_inputs = <ReleaseCall>address(api, "ClearBoundInputs")
        self.clear_outputs = <ReleaseCall>address(api, "ClearBoundOutputs")
        self.env = <Handle><size_t>api.env
        self.allocator = <Handle><size_t>api.allocator

    cdef void* allocate(self, size_t count, size_t size) except NULL:
        """Zeroed memory that lives as long as this object."""
        cdef bytearray memory = bytearray((count + 1) * size)
        self.owners.append(memory)
        return <char*>memory

    cdef store_step(self, Step* step, given):
        step.session = <Handle><size_t>given.session
        step.run_options = <Handle><size_t>given.run_options
        step.binding = <Handle><size_t>given.binding
        step.yields_token = given.yields_token
        step.is_first_token = given.is_first_token
        step.pick_column = given.pick_column
        step.copy_count = len(given.copies)
        step.copies = <ColumnCopy*>self.allocate(step.copy_count, sizeof(ColumnCopy))
        for index, (source, target, rows, table_row_bytes, row_bytes) in enumerate(given.copies):
            step.copies[index] = ColumnCopy(<char*><size_t>source, <char*><size_t>target, rows, table_row_bytes, row_bytes)
        step.input_count = len(given.inputs)
        step.input_names = <const char**>self.allocate(step.input_count, sizeof(char*))
        step.inputs = <Slot**>self.allocate(step.input_count, sizeof(Slot*))
        for index, (name, slot) in enumerate(given.inputs):
            step.input_names[index] = name
            step.inputs[index] = &self.slots[<size_t>slot]
        step.output_count = len(given.outputs)
        step.output_names = <const char**>self.allocate(step.output_count, sizeof(char*))
        step.outputs = <Slot**>self.allocate(step.output_count, sizeof(Slot*))
        step.output_memories = <Handle*>self.allocate(step.output_count, sizeof(Handle))
        for index, (name, slot, memory) in enumerate(given.outputs):
            step.output_names[index] = name
            step.outputs[index] = &self.slots[<size_t>slot]
            step.output_memories[index] = <Handle><size_t>memory

    cdef store_unit(self, Unit* unit, given):
        unit.length = len(given.steps)
        unit.steps = <Step**>self.allocate(unit.length, sizeof(Step*))
        for index, step in enumerate(given.steps):
            unit.steps[index] = &self.steps[<size_t>step]
        unit.first_number = given.first_number
        if given.tokens:
            unit.tokens = given.tokens

    cdef inline void load_tokens(self, Unit* unit) noexcept nogil:
        if unit.tokens != NULL:
            memcpy(self.table.data, unit.tokens, self.table.rows * self.table.columns * self.table.token_bytes)

    cdef inline void put(self, Slot* slot, Handle value) noexcept nogil:
        """Swaps a value in. No data is copied."""
        if slot.value != slot.first_value:
            self.release_value(slot.value)
        slot.value = value

    cdef void restart(self) noexcept nogil:
        cdef size_t index
        for index in range(self.slot_count):
            self.put(&self.slots[index], self.slots[index].first_value)

    cdef Status run_plain(self, Step* step) noexcept nogil:
        cdef size_t index
        cdef Status status
        for index in range(step.input_count):
            self.run_inputs[index] = step.inputs[index].value
        for index in range(step.output_count):
            self.run_outputs[index] = step.outputs[index].value if step.outputs[index].in_place else NULL
        status = self.run(step.session, step.run_options, step.input_names, self.run_inputs, step.input_count,
                          step.output_names, step.output_count, self.run_outputs)
        if status != NULL:
            return status
        for index in range(step.output_count):
            if not step.outputs[index].in_place:
                self.put(step.outputs[index], self.run_outputs[index])
        return NULL

    cdef Status bind(self, Step* step) noexcept nogil:
        cdef size_t index
        cdef Status status = NULL
        self.clear_inputs(step.binding)
        self.clear_outputs(step.binding)
        for index in range(step.input_count):
            if status == NULL:
                status = self.bind_input(step.binding, step.input_names[index], step.inputs[index].value)
        for index in range(step.output_count):
            if status != NULL:
                break
            if step.outputs[index].in_place:
                status = self.bind_output(step.binding, step.output_names[index], step.outputs[index].value)
            else:
                status = self.bind_output_to_device(step.binding, step.output_names[index], step.output_memories[index])
        return status

    cdef Status run_on_device(self, Step* step) noexcept nogil:
        """A plain run would bring every output to the CPU."""
        cdef Handle* values = NULL
        cdef size_t index
        cdef size_t count = 0
        cdef Status status = self.bind(step)
        if status == NULL:
            status = self.run_bound(step.session, step.run_options, step.binding)
        if status == NULL:
            status = self.synchronize(step.binding)
        if status == NULL and self.copy != NULL:
            status = self.copy(self.env, &self.fence_source, &self.fence_target, NULL, 1)
        if status == NULL:
            status = self.get_bound_values(step.binding, self.allocator, &values, &count)
        if status != NULL:
            return status
        for index in range(count):
            if step.outputs[index].in_place:
                self.release_value(values[index])
            else:
                self.put(step.outputs[index], values[index])
        self.clear_inputs(step.binding)  # They would keep the state that has just been replaced.
        return self.free_memory(self.allocator, values)

    cdef Status pick(self, Handle logits, size_t column, bint is_first) noexcept nogil:
        """Writes each row's top token, at its last position, into the table."""
        cdef TokenTable* table = &self.table
        cdef Handle layout = NULL
        cdef char* data = NULL
        cdef size_t count = 0
        cdef size_t row, row_end, token
        cdef int barred = NEVER | NOT_FIRST if is_first else NEVER
        cdef Status status = self.get_layout(logits, &layout)
        if status == NULL:
            status = self.get_element_count(layout, &count)
            self.release_layout(layout)
        if status == NULL:
            status = self.get_data(logits, &data)
        if status != NULL or count < table.rows * table.vocabulary:
            return status
        for row in range(table.rows):
            row_end = (row + 1) * (count // table.rows)
            token = top_index(data + (row_end - table.vocabulary) * table.logit_bytes, table, barred)
            if table.token_bytes == sizeof(int64_t):
                (<int64_t*>table.data)[row * table.columns + column] = token
            else:
                (<uint32_t*>table.data)[row * table.columns + column] = token
        return NULL

    cdef Status run_step(self, Step* step) noexcept nogil:
        cdef ColumnCopy* copy
        cdef size_t index, row
        cdef Status status
        for index in range(step.copy_count):
            copy = &step.copies[index]
            for row in range(copy.rows):
                memcpy(copy.target + row * copy.row_bytes, copy.source + row * copy.table_row_bytes, copy.row_bytes)
        status = self.run_plain(step) if step.binding == NULL else self.run_on_device(step)
        if status == NULL and step.pick_column != NO_PICK:
            status = self.pick(step.outputs[0].value, step.pick_column, step.is_first_token)
        return status

    cdef Status run_once(self, uint32_t data_set, RunClock* clock) noexcept nogil:
        """Times one unit. A token's time runs from the end of the last one, so their sum is the whole."""
        cdef Unit* unit = &self.units[data_set]
        cdef size_t index
        cdef uint32_t tokens = 0
        cdef int64_t token_start_ns
        cdef Status status
        if self.restarts:
            self.restart()
        self.load_tokens(unit)
        clock.start_ns = now_ns()
        token_start_ns = self.due_ns or clock.start_ns
        for index in range(min(unit.length, self.most_steps)):
            status = self.run_step(unit.steps[index])
            if status != NULL:
                return status
            clock.end_ns = clock.submitted_ns = now_ns()
            if unit.steps[index].yields_token:
                if tokens == 0:
                    self.first_tokens.add(clock.end_ns - token_start_ns, data_set)
                else:
                    self.later_tokens.add(clock.end_ns - token_start_ns, unit.first_number + tokens)
                token_start_ns = clock.end_ns
                tokens += 1
                if tokens == self.most_tokens:
                    break
            elif self.times_steps:
                self.later_tokens.add(clock.end_ns - token_start_ns, index)
                token_start_ns = clock.end_ns
        return NULL

    def begin_unit(self, size_t data_set):
        """For one that is then run step by step."""
        if data_set >= self.unit_count:
            raise IndexError("there is no such unit")
        self.load_tokens(&self.units[data_set])

    def step(self, size_t index):
        """Runs one step, untimed."""
        cdef Status status
        if index >= self.step_count:
            raise IndexError("there is no such step")
        with nogil:
            status = self.run_step(&self.steps[index])
        if status != NULL:
            raise self.api.failure(<size_t>status)

    def value(self, size_t slot):
        if slot >= self.slot_count:
            raise IndexError("there is no such slot")
        return <size_t>self.slots[slot].value

    def release_outputs(self):
        self.restart()
