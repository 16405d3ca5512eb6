"""Streams of episodes of a fixed strategy.

The unit of a sampler is the episode or the step. Unit i belongs to stream i % stream_count, and its
random numbers depend only on the key and i. Samplers with one key are on common random numbers.
"""

cdef enum:
    NEEDS_RESET = -1  # as an age
    MAX_STREAM_BLOCKS = 16

cdef enum:  # the columns of a trace
    TRACE_UNIT = 0
    TRACE_ACTION = 1  # -1 in the row of a truncated episode's final state
    TRACE_REWARD = 2
    TRACE_PROBABILITY = 3
    TRACE_STATE = 4  # and then the mask, if the simulator has `is_legal`

MAX_STREAM_COUNT = MAX_STREAM_BLOCKS * TILE
TILE_SIZE = TILE

cdef struct Stream:
    double* record
    Py_ssize_t age
    Py_ssize_t unit  # the index of the current one
    uint64_t unit_key
    double discount


@cython.final
cdef class StreamBlock:
    """The streams of one task."""

    cdef Stream[TILE] streams
    cdef double[:, ::1] records
    cdef Tile tile
    cdef RowBuffer trace
    cdef EpisodeTotals totals

    def __cinit__(self, RecordSimulator simulator not None, Actor actor, Py_ssize_t count):
        cdef Py_ssize_t mask_size = simulator.action_count if simulator.is_legal_function else 0
        self.tile = Tile(simulator, actor)
        self.trace = RowBuffer(TRACE_STATE + simulator.field_count + mask_size)
        self.records = simulator.create_records(min(count, <Py_ssize_t>TILE))
        for lane in range(self.records.shape[0]):
            self.streams[lane].record = &self.records[lane, 0]
            self.streams[lane].age = NEEDS_RESET

    cdef double* append_trace(self, const Stream* stream) except NULL nogil:
        """Append a row with the state and mask of `stream`, but no action."""
        cdef double* row = self.trace.append_row()
        cdef Py_ssize_t action, mask_start = TRACE_STATE + self.tile.simulator.field_count
        row[TRACE_UNIT] = stream.unit
        row[TRACE_ACTION] = -1
        self.tile.simulator.copy_fields(row + TRACE_STATE, stream.record)
        if mask_start < self.trace.width:
            self.tile.simulator.read_mask(stream.record, self.tile.mask)
        for action in range(self.trace.width - mask_start):
            row[mask_start + action] = self.tile.mask[action]
        return row


@cython.final
cdef class StreamSampler(TaskOwner):
    """The unit is the step if `gamma` is None. `records_trace` keeps every step for `pop_trace`."""

    cdef RecordSimulator simulator
    cdef Actor actor
    cdef list blocks
    cdef void* block_pointers[MAX_STREAM_BLOCKS]
    cdef Py_ssize_t max_steps, first_unit
    cdef readonly Py_ssize_t stream_count, unit_count
    cdef uint64_t key
    cdef double gamma
    cdef bint counts_steps, records_trace
    cdef double[:, ::1] results

    def __cinit__(
        self,
        RecordSimulator simulator not None,
        Actor actor not None,
        Py_ssize_t stream_count,
        Py_ssize_t max_steps,
        gamma,
        uint64_t key,
        ThreadPool thread_pool,
        bint records_trace=False,
    ):
        cdef StreamBlock block
        if not 1 <= stream_count <= MAX_STREAM_COUNT or max_steps < 1:
            raise ValueError(f"invalid stream_count={stream_count} or max_steps={max_steps}")
        self.simulator = simulator
        self.actor = actor
        self.stream_count = stream_count
        self.max_steps = max_steps
        self.counts_steps = gamma is None
        self.gamma = gamma or 0
        self.key = key
        self.thread_pool = thread_pool
        self.records_trace = records_trace
        self.blocks = []
        for first in range(0, stream_count, TILE):
            block = StreamBlock(simulator, actor, stream_count - first)
            for lane in range(block.records.shape[0]):
                block.streams[lane].unit = first + lane
            self.block_pointers[len(self.blocks)] = <void*>block
            self.blocks.append(block)

    @property
    def totals(self):
        cdef EpisodeTotals totals = EpisodeTotals(0, 0, 0, 0)
        for block in self.blocks:
            add_totals(&totals, (<StreamBlock>block).totals)
        return totals

    def sample(self, Py_ssize_t count):
        """Return the next `count` units: a row of returns, or rows of rewards and durations."""
        results = np.zeros((1 + self.counts_steps, count))
        self.begin()
        self.results = results
        self.first_unit = self.unit_count
        self.unit_count += count
        self.run_tasks(len(self.blocks))
        self.running = False
        return results

    def pop_trace(self):
        """Return the steps since the last call, in order.

        The result is the columns (unit, action, reward, probability), the states and the masks.
        """
        self.begin()
        rows = pop_rows([(<StreamBlock>block).trace for block in self.blocks])
        self.running = False
        rows = rows[rows[:, TRACE_UNIT].argsort(stable=True)]
        columns, states, masks = np.hsplit(
            rows, [TRACE_STATE, TRACE_STATE + self.simulator.field_count]
        )
        return columns.T, states, masks > 0 if masks.shape[1] else None

    cdef int run_task(self, Py_ssize_t task_index) except -1 nogil:
        cdef InterruptPoller poller = start_poller(&self.stopped)
        while self.step_block(<StreamBlock>self.block_pointers[task_index]):
            poll_interrupt(&poller, TILE)
        return 0

    cdef Py_ssize_t step_block(self, StreamBlock block) except -1 nogil:
        """Step each stream that has a unit to sample, and return their number."""
        cdef Stream* active[TILE]
        cdef Stream* stream
        cdef Py_ssize_t lane, count = 0
        cdef uint64_t seed
        for lane in range(block.records.shape[0]):
            stream = &block.streams[lane]
            if stream.unit >= self.unit_count:
                continue
            if self.counts_steps or stream.age == NEEDS_RESET:
                seed = stream.unit_key = compute_word(self.key, stream.unit)
                stream.discount = 1
            else:
                seed = compute_word(stream.unit_key, -stream.age - 1)  # no step reads these words
            if stream.age == NEEDS_RESET:
                self.simulator.reset(stream.record, seed)
                stream.age = 0
            active[count] = stream
            block.tile.records[count] = stream.record
            block.tile.seeds[count] = seed
            count += 1
        block.tile.count = count
        if count:
            self.actor.select_actions(block.tile)
        for lane in range(count):
            self.step_stream(block, active[lane], lane)
        return count

    cdef inline int step_stream(
        self, StreamBlock block, Stream* stream, Py_ssize_t lane
    ) except -1 nogil:
        cdef Outcome outcome
        cdef int32_t action = block.tile.actions[lane]
        cdef double* row = block.append_trace(stream) if self.records_trace else NULL
        self.simulator.step(stream.record, action, block.tile.seeds[lane], &outcome)
        stream.age += 1
        cdef bint is_truncated = stream.age == self.max_steps and not outcome.terminated
        cdef bint has_ended = is_truncated or outcome.terminated
        add_totals(&block.totals, EpisodeTotals(has_ended, 1, is_truncated, outcome.reward))
        if has_ended:
            stream.age = NEEDS_RESET
        if row:
            row[TRACE_ACTION] = action
            row[TRACE_REWARD] = outcome.reward
            row[TRACE_PROBABILITY] = block.tile.probabilities[lane]
            if is_truncated:
                block.append_trace(stream)
        self.results[0, stream.unit - self.first_unit] += stream.discount * outcome.reward
        stream.discount *= self.gamma
        if self.counts_steps:
            self.results[1, stream.unit - self.first_unit] = outcome.duration
        if self.counts_steps or has_ended:
            stream.unit += self.stream_count
        return 0
