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
    BLOCK_STEPS = 1 << 19
    MAX_BLOCK_OUTCOMES = 1 << 16  # for counting in BlockCounts
    STEPS_PER_BLOCK_OUTCOME = 8  # amortises merging them
    MIN_FALLBACK_STEPS = 256


@cython.final
cdef class ExploringTrainer(Trainer):
    """A Trainer whose steps `explorer` counts. It takes three more arguments.

    With `directs_play`, the explorer selects the actions. With `stops_on_hidden_state`, the run
    ends once the explorer detects it. The learner is applied unless `table` is the explorer's.
    """

    cdef Explorer explorer
    cdef SpaceMapping explorer_mapping
    cdef bint directs_play, stops_on_hidden_state, applies_learner
    cdef EnvStream stream
    cdef Buffer step_buffer, row_buffer
    cdef Py_ssize_t masked_count  # the states whose masks the explorer has
    cdef Py_ssize_t round_end  # in totals.steps
    cdef Py_ssize_t coverage_round_count
    cdef Py_ssize_t counter_count  # the blocks whose workspace is a BlockCounts
    cdef double round_epsilon, block_outcomes

    def __cinit__(self, *arguments):
        *_, explorer, directs_play, self.stops_on_hidden_state = arguments
        self.explorer, self.directs_play = explorer, directs_play
        if self.explorer is None or (self.directs_play and self.sampler.fixed):
            raise ValueError("explorer must not be None, and directs_play needs a free sampler")
        self.applies_learner, self.counter = self.explorer.table is not self.table, None
        self.explorer_mapping = self.mapping
        if self.applies_learner:
            self.explorer_mapping = SpaceMapping(self.space, self.explorer.table)
        self.step_buffer, self.row_buffer = Buffer(), Buffer()
        self.row_buffer.reserve(self.space.action_count * sizeof(double))
        cdef uint64_t[SEED_WORDS] seed
        if self.directs_play:
            fill_words(&self.seeds.stream, seed, SEED_WORDS)
            self.stream, self.improver = self.sampler.source.open_stream(seed), None

    def advance(self, bint pause_at_checkpoints):
        """As for Trainer, with the explorer's table locked as well."""
        if not self.applies_learner:
            return Trainer.advance(self, pause_at_checkpoints)
        self.explorer.table.lock.enter(True)
        try:
            Trainer.advance(self, pause_at_checkpoints)
        finally:
            self.explorer.table.lock.leave()

    cdef int extend_space(self) except -1:
        cdef Py_ssize_t state
        Trainer.extend_space(self)
        self.explorer_mapping.extend()
        self.explorer.bind_table()
        for state in range(self.masked_count, self.space.state_count):
            self.explorer.record_mask(get_action_row(self, state))
        self.masked_count = self.space.state_count
        return 0

    cdef int play_batch(self, Py_ssize_t quota) except -1 nogil:
        cdef int due
        if self.applies_learner and not self.directs_play:
            return Trainer.play_batch(self, quota)
        if self.directs_play and self.totals.steps >= self.round_end and should_stream(self):
            due = stream_episode(self)
        else:
            due = play_round(self, quota)
        if self.stops_on_hidden_state and self.explorer.rejects_markov():
            self.checkpoints_passed = self.checkpoints.shape[0]
        return due

    cdef int prepare_batch(self, double episodes, double steps) except -1 nogil:
        if self.uses_local_stats and self.counter_count < self.block_count:
            with gil:
                for block in self.block_list[self.counter_count:]:
                    (<RolloutBlock>block).workspace = BlockCounts()
            self.counter_count = self.block_count
        return BlockScheduler.prepare_batch(self, episodes, steps)

    cdef int process_slice(self, RolloutBlock block, EpisodeSlice played) except -1 nogil:
        if self.uses_local_stats:
            (<BlockCounts>block.workspace).add_slice(played, self.space)
        if self.applies_learner or not self.uses_local_stats:
            Trainer.process_slice(self, block, played)
        return 0

    cdef int reduce_block(self, RolloutBlock block) except -1 nogil:
        cdef StepBatch batch = make_step_batch(block.kept_steps(), block.totals.steps)
        if self.uses_local_stats:
            (<BlockCounts>block.workspace).move_to(self.explorer.counts, self.explorer_mapping)
            self.explorer.add_steps(block.totals.steps)
            self.explorer.markov_test.step_count += block.totals.steps
        else:
            batch.cell_of = self.explorer_mapping.cell_of
            batch.row_of = self.explorer_mapping.row_of
            self.explorer.observe_batch(&batch)
        return Trainer.reduce_block(self, block) if self.applies_learner else 0


cdef inline ActionRow get_action_row(ExploringTrainer self, Py_ssize_t state) noexcept nogil:
    cdef Py_ssize_t width = self.space.action_count
    return ActionRow(
        map_index(self.explorer_mapping.row_of, state),
        self.explorer_mapping.cell_of,
        state * width,
        &self.space.legal[state * width],
        width,
    )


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


cdef inline Py_ssize_t resolve_state(ExploringTrainer self, Py_ssize_t state) except -2 nogil:
    if state == NEW_STATE:
        state = self.stream.add_state()
        with gil:
            self.extend_space()
    return state


cdef int stream_episode(ExploringTrainer self) except -1 nogil:
    """Sample one episode step by step. Return 1 when it is time to return to Python."""
    cdef Py_ssize_t action, t, size = 0, next_row
    cdef Py_ssize_t state = resolve_state(self, self.stream.reset(self.sampler.exploring_starts))
    cdef double epsilon = 1 if self.sampler.exploring_starts else self.sampler.epsilon
    cdef Step* steps = NULL
    cdef int due = 0
    while state != TERMINATED and size < self.max_steps:
        steps = <Step*>self.step_buffer.reserve((size + 1) * sizeof(Step))
        action = self.explorer.select_action(
            get_action_row(self, state), epsilon, &self.stream.generator
        )
        steps[size].pair, steps[size].flags = state * self.space.action_count + action, 0
        state = resolve_state(self, self.stream.step(action, &steps[size].reward))
        next_row = TERMINATED if state == TERMINATED else map_index(
            self.explorer_mapping.row_of, state
        )
        self.explorer.observe_step(
            map_index(self.explorer_mapping.cell_of, steps[size].pair), steps[size].reward, next_row
        )
        size, epsilon = size + 1, self.sampler.epsilon
        due |= poll_interrupt(&self.poller, 1)
    self.explorer.end_episode(state != TERMINATED)
    steps[size - 1].flags = EPISODE_END
    if state != TERMINATED:
        steps[size - 1].flags |= TRUNCATED | <uint32_t>state << FLAG_BITS
    for t in range(size // 2):
        steps[t], steps[size - 1 - t] = steps[size - 1 - t], steps[t]
    cdef EpisodeSlice played = compute_totals(steps, size)
    add_totals(&self.totals, played.totals)
    self.mean_length += (size - self.mean_length) / min(self.totals.episodes, 16)
    if self.applies_learner:
        self.learn_slice(played)
    return due


cdef int play_round(ExploringTrainer self, Py_ssize_t quota) except -1 nogil:
    """Sample one batch of the current round, or of a new one."""
    cdef double scheduled_epsilon, round_steps = compute_round_steps(self)
    if self.totals.steps >= self.round_end or self.improve_every:
        self.round_end = self.totals.steps + <Py_ssize_t>round_steps + 1
        self.explorer.plan()
        self.explorer.choose_criterion()
        self.block_outcomes = estimate_block_outcomes(self.explorer)
        if self.directs_play:
            freeze_policy(self)
    if self.directs_play and self.explorer.coverage_share:
        scheduled_epsilon = self.sampler.epsilon * (self.explorer.criterion == OPTIMISTIC)
        self.sampler.set_epsilon(max(self.round_epsilon, scheduled_epsilon))
    self.step_limit = min(self.step_limit, self.round_end)
    self.uses_local_stats = (
        not (self.applies_learner or self.explorer.markov_test.is_recording())
        and self.block_outcomes <= MAX_BLOCK_OUTCOMES
        and min(
            round_steps, quota * self.mean_length
        ) >= STEPS_PER_BLOCK_OUTCOME * self.block_outcomes
    )
    return self.run_batch(
        min(quota, self.improve_every or quota),
        <Py_ssize_t>(2 * STEPS_PER_BLOCK_OUTCOME * self.block_outcomes) * self.uses_local_stats,
        self.uses_local_stats,
    )


cdef double estimate_block_outcomes(Explorer explorer) noexcept nogil:
    """Estimate how many distinct transitions a block of BLOCK_STEPS steps has."""
    cdef double total = 0, scale = BLOCK_STEPS / (explorer.step_count + 1)
    cdef Py_ssize_t cell
    for cell in range(explorer.cell_count):
        total += min(explorer.counts.pairs[cell].length, explorer.counts.pairs[cell].count * scale)
    return total


cdef double choose_epsilon(ExploringTrainer self) noexcept nogil:
    """Random actions break the loops of a frozen policy, which matter less as counts grow.

    Every other coverage round has about one random action per episode, or an action that leads to
    many rare states would leave the other actions of its state unsampled.
    """
    if self.explorer.criterion == OPTIMISTIC:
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
            row[action] = values[map_index(self.explorer_mapping.cell_of, state * width + action)]
        sampler.update_greedy_actions(state, row)
