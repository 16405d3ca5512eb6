"""Training on the engine with an agent, which selects each action and learns from each step."""

cdef enum:
    MEAN_LENGTH_EPISODES = 16  # the span of the moving average of the episode length


cdef class StreamingTrainer(Trainer):
    """`agent`, a keyword argument, takes the place of the first of `updates`."""

    cdef Agent agent
    cdef SpaceMapping agent_mapping
    cdef EnvStream stream
    cdef Buffer step_buffer

    def __cinit__(self, *_, Agent agent not None):
        self.agent = agent
        self.agent_mapping = (self.transition_counter or self.updater).mapping
        if agent.table is not self.agent_mapping.table or self.sampler.fixed:
            raise ValueError(f"{agent=} needs a free sampler, and the table of the first update")
        self.improver = None
        self.step_buffer = Buffer()
        cdef uint64_t[SEED_WORDS] words
        fill_words(&self.seeds.stream, words, SEED_WORDS)
        self.stream = self.sampler.source.open_stream(words)

    cdef int extend_space(self) except -1:
        Trainer.extend_space(self)
        return self.agent.bind_table()

    cdef int sample_batch(self, Py_ssize_t quota) except -1 nogil:
        """Sample one episode."""
        cdef bint exploring_starts = self.sampler.exploring_starts
        cdef Py_ssize_t state = self.resolve_state(self.stream.reset(exploring_starts))
        cdef double epsilon = 1 if exploring_starts else self.sampler.epsilon
        cdef Py_ssize_t action, cell, size = 0
        cdef Step* step = NULL
        cdef int due = 0
        self.agent.begin_episode()
        while state != TERMINATED and size < self.max_steps and not self.agent.requests_restart:
            step = <Step*>self.step_buffer.reserve((size + 1) * sizeof(Step)) + size
            action = self.agent.select_action(
                self.agent_mapping.get_action_row(state), epsilon, &self.stream.generator
            )
            step[0] = Step(0, state * self.space.action_count + action, 0)
            cell = map_index(self.agent_mapping.cell_of, step.pair)
            state = self.resolve_state(self.take_step(state, action, cell, &step.reward))
            if self.agent.reads_durations:
                self.agent.observe_duration(cell, self.stream.duration)
            self.agent.observe_step(
                cell,
                step.reward,
                TERMINATED if state == TERMINATED else map_index(self.agent_mapping.row_of, state),
            )
            size += 1
            epsilon = self.sampler.epsilon
            due |= poll_interrupt(&self.poller, 1)
        cdef ActionMask final_mask = ActionMask(NULL, self.updater.context.final_masks.column_of)
        step.flags = EPISODE_END
        if state != TERMINATED:
            step.flags |= TRUNCATED | <uint32_t>state << FLAG_BITS
            if self.space.has_illegal_actions:
                final_mask.flags = self.agent_mapping.get_action_row(state).legal
        self.agent.end_episode(state != TERMINATED, final_mask)
        self.finish_episode(<Step*>self.step_buffer.data, size)
        return due

    cdef Py_ssize_t take_step(
        self, Py_ssize_t state, Py_ssize_t action, Py_ssize_t cell, double* reward
    ) except -3 nogil:
        return self.stream.step(action, reward)

    cdef inline Py_ssize_t resolve_state(self, Py_ssize_t state) except -2 nogil:
        if state == NEW_STATE:
            state = self.stream.add_state()
            with gil:
                self.extend_space()
        return state

    cdef inline int finish_episode(self, Step* steps, Py_ssize_t size) except -1 nogil:
        """Add `steps`, in time order, to the totals. Apply any update besides the agent's."""
        cdef Py_ssize_t t
        for t in range(size // 2):
            steps[t], steps[size - 1 - t] = steps[size - 1 - t], steps[t]
        cdef EpisodeSlice episode_slice = compute_totals(steps, size)
        add_totals(&self.totals, episode_slice.totals)
        self.mean_length += (size - self.mean_length) / min(
            self.totals.episodes, <Py_ssize_t>MEAN_LENGTH_EPISODES
        )
        if self.transition_counter is not None:
            self.updater.learn_slice(episode_slice, <RolloutBlock>self.blocks[0])
        return 0
