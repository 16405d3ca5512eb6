"""One trajectory of a fixed strategy, which restarts when an episode ends.

Samplers with the same key are on common random numbers. A table's words are addressed by the index
of the step. A paired simulator is reseeded every CHUNK_STEPS, and each step starts at a multiple of
STEP_WORDS, so that strategies that draw different numbers of words stay aligned.
"""

cdef enum:
    CHUNK_STEPS = 512
    STEP_WORDS = 8


@cython.final
cdef class TrajectorySampler:
    """`accumulator` has a row of rewards and a row of durations, with a column for each step."""

    cdef ActionSampler sampler
    cdef Py_ssize_t max_steps, age
    cdef uint64_t key
    cdef bint is_paired, running, stopped
    cdef CdfTables tables  # of a table
    cdef SimulatorStream stream  # of a simulator
    cdef InterruptPoller poller
    cdef double results[2][CHUNK_STEPS]
    cdef readonly Py_ssize_t state  # TERMINATED between episodes; a table's own, not the observed
    cdef readonly EpisodeTotals totals
    cdef readonly ReturnAccumulator accumulator

    def __cinit__(
        self, ActionSampler sampler not None, Py_ssize_t max_steps, uint64_t key, bint is_paired
    ):
        cdef uint64_t[::1] seed = RandomStream(key).words(SEED_WORDS)
        if not sampler.fixed:
            raise ValueError("sampler must have a fixed strategy, but is epsilon-greedy")
        self.sampler = sampler
        self.max_steps = max_steps
        self.key = key
        self.is_paired = is_paired
        self.state = TERMINATED
        self.accumulator = ReturnAccumulator(2, 1)
        if sampler.source.has_table:
            self.tables = build_tables((sampler,))
        else:
            self.stream = <SimulatorStream?>sampler.source.open_stream(&seed[0])

    def advance(self, Py_ssize_t step_count):
        """Sample until there are `step_count` steps, or it is time to report progress."""
        cdef Py_ssize_t count
        cdef bint is_due = False
        with cython.critical_section(self):
            if self.running:
                raise RuntimeError("the run is in progress on another thread, or has failed")
            self.running = True
        self.poller = start_poller(&self.stopped)
        with nogil:
            while self.totals.steps < step_count and not is_due:
                count = min(
                    step_count - self.totals.steps, CHUNK_STEPS - self.totals.steps % CHUNK_STEPS
                )
                if self.stream is None:
                    is_due = sample_table_steps(self, count)
                else:
                    is_due = sample_simulator_steps(self, count)
                self.totals.steps += count
                self.totals.reward += compute_sum(self.results[0], count)
                self.accumulator.add(self.results[0], CHUNK_STEPS, count)
        self.running = False


cdef int sample_table_steps(TrajectorySampler self, Py_ssize_t count) except -1 nogil:
    cdef StrategyTables tables = get_strategy_tables(self.tables, 0)
    cdef PyObject* sampler = self.tables.scheduled_samplers[0]
    cdef const CdfEntry* outcome
    cdef uint64_t word
    cdef Py_ssize_t k, action, state = self.state
    for k in range(count):
        word = compute_word(self.key, self.totals.steps + k)
        if state == TERMINATED:
            state = sample_start(&self.tables.mdp.starts[0], compute_word(word, 0) >> 32) - 1
        action = find_node_action(tables, sampler, state + 1, self.age)
        outcome = sample_transition(tables, state + 1, action, word)
        self.results[0][k] = outcome.reward
        self.results[1][k] = 1
        state = finish_step(self, <Py_ssize_t>outcome.target - 1)  # START becomes TERMINATED
    self.state = state
    return poll_interrupt(&self.poller, count)


cdef int sample_simulator_steps(TrajectorySampler self, Py_ssize_t count) except -1 nogil:
    cdef GeneratorState* generator = &self.stream.generator
    cdef Py_ssize_t k, action, state = self.state
    cdef uint32_t word
    cdef bint is_due = False
    if self.is_paired and self.totals.steps % CHUNK_STEPS == 0:
        seed_from_key(generator, compute_word(self.key, self.totals.steps))
    for k in range(count):
        word = draw_word(generator) >> 32
        if state == TERMINATED:
            state = reset_simulator(self.stream)
        if unlikely(state == NEW_STATE):
            state = add_trajectory_state(self)
        action = self.sampler.select_action(state, self.age, word)
        state = finish_step(self, step_simulator(self.stream, action, &self.results[0][k]))
        self.results[1][k] = self.stream.duration
        if self.is_paired:
            generator.unread = generator.unread // STEP_WORDS * STEP_WORDS
        is_due |= poll_interrupt(&self.poller, 1)
    self.state = state
    return is_due


cdef Py_ssize_t add_trajectory_state(TrajectorySampler self) except -1 with gil:
    cdef Py_ssize_t state = self.stream.add_state()
    self.sampler.extend_states()
    return state


cdef inline Py_ssize_t finish_step(TrajectorySampler self, Py_ssize_t state) noexcept nogil:
    """Return the next `state`, or TERMINATED if the episode has ended."""
    self.age += 1
    if likely(state != TERMINATED and self.age != self.max_steps):
        return state
    self.totals.episodes += 1
    self.totals.truncated += state != TERMINATED
    self.age = 0
    return TERMINATED
