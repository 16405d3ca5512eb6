"""Training on the engine with an explorer.

While counts change quickly, episodes are streamed: the explorer selects each action. A frozen
optimistic policy would repeat the same few pairs. Later, rounds with a frozen policy run on the
lanes and threads of the engine.
"""

cdef double DEEP_COVERAGE_EPSILON = 0.02

cdef double MIN_BROAD_COVERAGE_EPSILON = 0.2

cdef double MAX_OPTIMISTIC_EPSILON = 0.1

cdef enum:
    MIN_STREAMED_STEPS = 1 << 14
    MAX_STREAMED_STEPS = 1 << 22  # unless episodes are too long for rounds
    STREAMED_STEPS_PER_PAIR = 16
    MAX_STREAMED_CELLS = 1 << 20  # beyond this, each streamed step misses the cache
    MIN_ROUND_EPISODES = 4
    ROUND_STEPS_PER_OUTCOME = 16  # amortises the planning and the sampler's tables
    MIN_FALLBACK_STEPS = 256
    STRATIFIED_WORDS = 16  # of a step; any further ones are independent

# The fractional parts of the square roots of the primes, in units of 2 ** -64.
cdef uint64_t[STRATIFIED_WORDS] KRONECKER_STEPS = [
    isqrt(prime << 128) & 0xFFFFFFFFFFFFFFFF | 1
    for prime in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53)
]


@cython.final
cdef class ExploringTrainer(StreamingTrainer):
    """Its agent is an Explorer. If the counts are all that it learns, hidden state stops it."""

    cdef Explorer explorer
    cdef Buffer row_buffer
    cdef Py_ssize_t round_end  # in totals.steps
    cdef Py_ssize_t coverage_round_count
    cdef double round_epsilon
    cdef uint64_t shift_key

    def __cinit__(self):
        self.explorer = <Explorer?>self.agent
        self.row_buffer = Buffer()
        if self.explorer.stratifies:
            self.shift_key = draw_word(&self.stream.generator)
        self.row_buffer.reserve(self.space.action_count * sizeof(double))

    cdef int sample_batch(self, Py_ssize_t quota) except -1 nogil:
        cdef int due
        if self.totals.steps >= self.round_end and should_stream(self):
            due = StreamingTrainer.sample_batch(self, quota)
        else:
            due = sample_round(self, quota)
        self.has_stopped = self.transition_counter is None and self.explorer.rejects_markov()
        return due | self.has_stopped

    cdef Py_ssize_t take_step(
        self, Py_ssize_t state, Py_ssize_t action, Py_ssize_t cell, double* reward
    ) except -3 nogil:
        """If the explorer stratifies, sample n of a pair draws point n of a Kronecker sequence.

        Each state shifts the sequence at random, so every sample has the right distribution. The
        frequencies of the outcomes converge faster, and their errors cancel between actions.
        """
        if not self.explorer.stratifies:
            return self.stream.step(action, reward)
        cdef GeneratorState* generator = &self.stream.generator
        cdef uint64_t key = compute_word(self.shift_key, self.agent.table.view.state_of[cell])
        cdef uint64_t count = <uint64_t>self.explorer.counts.pairs[cell].count
        if generator.unread < STRATIFIED_WORDS:
            generator.unread = 0
            draw_word(generator)  # refills the buffer
        cdef Py_ssize_t index, unread = generator.unread
        cdef uint64_t* words = &generator.buffer[BUFFERED_WORDS - unread]
        for index in range(STRATIFIED_WORDS):
            words[index] = compute_word(key, index) + count * KRONECKER_STEPS[index]
        state = self.stream.step(action, reward)
        generator.unread = min(generator.unread, unread - STRATIFIED_WORDS)
        return state


cdef inline double compute_round_steps(ExploringTrainer self) noexcept nogil:
    """A round adds from 1/128 to 1/20 of the steps so far: the least that amortises its cost."""
    cdef double steps = self.explorer.step_count
    cdef double size = self.explorer.cell_count + self.explorer.counts.outcome_count
    cdef double amortised = max(
        ROUND_STEPS_PER_OUTCOME * size, 2 * MIN_ROUND_EPISODES * self.mean_length, steps / 128
    )
    return min(amortised, max(steps / 20, size / 4))


cdef inline bint should_stream(ExploringTrainer self) noexcept nogil:
    cdef double steps = self.explorer.step_count
    cdef double round_episodes = compute_round_steps(self) / self.mean_length
    if self.explorer.may_focus:  # a round has no durations, stratification or restarts
        return True
    if steps < MIN_STREAMED_STEPS or round_episodes < MIN_ROUND_EPISODES:
        return True
    return (
        steps < MAX_STREAMED_STEPS
        and self.explorer.cell_count <= MAX_STREAMED_CELLS
        and (
            steps < STREAMED_STEPS_PER_PAIR * self.explorer.counts.tried_count
            or self.explorer.spread == 0
        )
    )


cdef int sample_round(ExploringTrainer self, Py_ssize_t quota) except -1 nogil:
    """Sample one batch of the current round, or of a new one."""
    cdef double scheduled_epsilon
    if self.totals.steps >= self.round_end or self.improve_every:
        self.round_end = self.totals.steps + <Py_ssize_t>compute_round_steps(self) + 1
        if self.explorer.planned_at < self.explorer.run_steps:
            self.explorer.plan()
        self.explorer.choose_criterion()
        freeze_policy(self)
    if self.explorer.coverage_share:
        scheduled_epsilon = self.sampler.epsilon * (self.explorer.criterion != COVERAGE)
        self.sampler.set_epsilon(max(self.round_epsilon, scheduled_epsilon))
    self.step_limit = min(self.step_limit, self.round_end)
    return self.run_batch(min(quota, self.improve_every or quota), 0, False)


cdef double choose_epsilon(ExploringTrainer self) noexcept nogil:
    """Random actions break the loops of a frozen policy, which matter less as counts grow.

    Every other coverage round has about one random action per episode, or an action that leads to
    many rare states would leave the other actions of its state unsampled.
    """
    if self.explorer.criterion != COVERAGE:
        return min(
            MAX_OPTIMISTIC_EPSILON, self.explorer.counts.tried_count / (self.round_end + 1.0)
        )
    self.coverage_round_count += 1
    if self.coverage_round_count % 2:
        return DEEP_COVERAGE_EPSILON
    return max(MIN_BROAD_COVERAGE_EPSILON, 1 / self.mean_length)


cdef int freeze_policy(ExploringTrainer self) except -1 nogil:
    """Coverage avoids termination, so a long episode falls back on the optimistic policy."""
    cdef Py_ssize_t* max_lengths = self.explorer.counts.max_lengths
    set_greedy_actions(self, self.sampler, self.explorer.criterion)
    self.round_epsilon = choose_epsilon(self)
    if (
        self.max_steps > 4 * MIN_FALLBACK_STEPS
        and max_lengths[0]
        and max(max_lengths[0], max_lengths[1]) >= MIN_FALLBACK_STEPS // 4
    ):
        if self.sampler.fallback is None:
            with gil:
                self.sampler.fallback = ActionSampler(self.sampler.source, None, False)
        set_greedy_actions(self, self.sampler.fallback, OPTIMISTIC)
        self.sampler.fallback.set_epsilon(MAX_OPTIMISTIC_EPSILON)
        self.sampler.fallback_after = max(
            <Py_ssize_t>MIN_FALLBACK_STEPS, 4 * self.space.state_count
        )
    return 0


cdef void set_greedy_actions(
    ExploringTrainer self, ActionSampler sampler, Criterion criterion
) noexcept nogil:
    cdef double* row = <double*>self.row_buffer.data
    cdef const double* values = self.explorer.action_values[<int>criterion]
    cdef Py_ssize_t state, action, width = self.space.action_count
    for state in range(self.space.state_count):
        for action in range(width):
            row[action] = values[map_index(self.agent_mapping.cell_of, state * width + action)]
        sampler.update_greedy_actions(state, row)
