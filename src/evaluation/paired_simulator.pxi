"""Common random numbers for a compiled simulator.

The strategies take turns at each episode, and the simulator's generator is rewound in between.
Each strategy has its own copy of the simulator's memory, which its actions may affect.
"""

cdef enum:
    MIN_BLOCK_STEPS = 4096

cdef struct StrategyStream:
    PyObject* stream  # a SimulatorStream
    PyObject* sampler  # an ActionSampler

cdef struct Cursor:  # the episode in progress
    Py_ssize_t state  # TERMINATED before reset
    Py_ssize_t age
    double discount
    double total


@cython.final
@cython.internal
cdef class PairedSimulatorRollout(PairedRollout):
    cdef list stream_list
    cdef Buffer stream_buffer
    cdef StrategyStream* streams
    cdef GeneratorState generator  # the one that all streams draw from
    cdef GeneratorState snapshot  # the generator at the start of the episode
    cdef Generators furthest  # the most advanced state that a strategy reached in the episode
    cdef Py_ssize_t min_unread  # likewise for the position in the generator's buffer
    cdef uint64_t action_key  # selects the episode's words for action sampling
    cdef Py_ssize_t episode, strategy  # progress within the chunk
    cdef EpisodeTotals totals  # of the chunk
    cdef Cursor cursor

    cdef int start(self, const uint64_t* seed, Rollout first) except -1:
        cdef ActionSampler sampler
        cdef SimulatorStream stream
        self.stream_list, self.stream_buffer = [], Buffer()
        self.streams = <StrategyStream*>self.stream_buffer.reserve(
            self.strategy_count * sizeof(StrategyStream)
        )
        for index, sampler in enumerate(self.samplers):
            stream = <SimulatorStream?>sampler.source.open_stream(seed)
            stream.bit_generator = as_bit_generator(&self.generator)
            self.stream_list.append(stream)
            self.streams[index] = StrategyStream(<PyObject*>stream, <PyObject*>sampler)
        seed_stream(&self.generator, seed)
        self.cursor.state, self.min_block_steps = TERMINATED, MIN_BLOCK_STEPS
        begin_episode(self)
        return 0

    cdef int sample_chunk(
        self, Py_ssize_t count, ReturnAccumulator accumulator, EpisodeTotals* totals
    ) except -1 nogil:
        cdef PyObject* stream
        while self.episode < count:
            stream = self.streams[self.strategy].stream
            if self.sampler.returns_only:  # the constant argument specialises the loop
                sample_episode(self, <SimulatorStream>stream, True)
            else:
                sample_episode(self, <SimulatorStream>stream, False)
            if self.suspended:
                return 0
            self.returns[self.strategy, self.episode] = self.cursor.total
            accumulator.truncated_counts[self.strategy] += self.cursor.state != TERMINATED
            self.totals.steps += self.cursor.age
            self.totals.truncated += self.cursor.state != TERMINATED
            self.cursor.state = TERMINATED
            switch_strategy(self)
        accumulator.add(&self.returns[0, 0], CHUNK_EPISODES, count)
        self.totals.episodes = count
        add_totals(totals, self.totals)
        self.episode = 0
        self.totals = EpisodeTotals(0, 0, 0, 0)
        return 0

    cdef int resume(self) except -1:
        self.cursor.state = (<SimulatorStream>self.stream_list[self.strategy]).add_state()
        self.suspended = False
        return 0


cdef inline int sample_episode(
    PairedSimulatorRollout self, SimulatorStream stream, bint returns_only
) except -1 nogil:
    """Advance `self.cursor` to the end of the episode, or suspend at a new state."""
    cdef PyObject* sampler = self.streams[self.strategy].sampler
    cdef Cursor cursor = self.cursor
    cdef Py_ssize_t action
    cdef uint32_t word
    cdef double reward
    if cursor.state == TERMINATED:
        cursor = Cursor(reset_simulator(stream), 0, 1, 0)
    while cursor.state != TERMINATED and cursor.age < self.max_steps:
        if unlikely(cursor.state == NEW_STATE):
            self.suspended = True
            break
        word = compute_word(self.action_key, cursor.age) >> 32
        if returns_only:
            action = sample_action(&(<ActionSampler>sampler).table, cursor.state, word)
        else:
            action = (<ActionSampler>sampler).select_action(cursor.state, cursor.age, word)
        cursor.state = step_simulator(stream, action, &reward)
        cursor.total += cursor.discount * reward
        if not returns_only:
            self.totals.reward += reward
        cursor.discount *= self.gamma
        cursor.age += 1
        poll_interrupt(&self.poller, 1)
    self.cursor = cursor
    return 0


cdef inline void begin_episode(PairedSimulatorRollout self) noexcept nogil:
    self.action_key = draw_word(&self.generator)
    if has_advanced(&self.generator.generators, &self.snapshot.generators):
        self.snapshot, self.furthest = self.generator, self.generator.generators
    self.strategy, self.snapshot.unread = 0, self.generator.unread
    self.min_unread = self.generator.unread


cdef inline void switch_strategy(PairedSimulatorRollout self) noexcept nogil:
    """Rewind the generator, or after the last strategy skip every word that any has drawn.

    Most episodes only move through the generator's buffer, which needs no copying.
    """
    self.min_unread = min(self.min_unread, self.generator.unread)
    if unlikely(has_advanced(&self.generator.generators, &self.snapshot.generators)):
        if has_advanced(&self.generator.generators, &self.furthest):
            self.furthest = self.generator.generators
        self.generator, self.min_unread = self.snapshot, 0
    self.generator.unread = self.snapshot.unread
    self.strategy += 1
    if self.strategy == self.strategy_count:
        if unlikely(has_advanced(&self.furthest, &self.snapshot.generators)):
            self.generator.generators = self.furthest
        self.generator.unread = self.min_unread
        self.episode += 1
        begin_episode(self)


cdef inline bint has_advanced(const Generators* state, const Generators* other) noexcept nogil:
    return state.counter > other.counter
