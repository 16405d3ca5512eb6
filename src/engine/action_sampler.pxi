"""The engine's behaviour policy: a fixed strategy, or epsilon-greedy on values that change."""


@cython.final
cdef class ActionSampler:
    """`strategy` is as for PairProbabilities. With None, call `update_greedy_actions`.

    With a `schedule`, which is an ActionSchedule, `strategy` acts only where that has no legal
    action. `max_steps` is as for ScheduleTable.
    """

    def __cinit__(
        self,
        TransitionSource source not None,
        strategy,
        bint exploring_starts,
        schedule=None,
        max_steps=0,
    ):
        if source.space is None:
            raise TypeError(f"source must be a table or a simulator, got {source!r}")
        if exploring_starts and not source.has_table:
            raise ValueError(f"exploring_starts=True needs a table, not {type(source).__name__}")
        self.source, self.space = source, source.space
        self.greedy = PairProbabilities(source.space, strategy)
        self.fixed, self.exploring_starts = strategy is not None, exploring_starts
        self.table.action_count = self.space.action_count
        self.revision = self.global_revision = 1
        if schedule is not None:
            self.schedule = ScheduleTable(schedule, self.space.actions, max_steps)
        self.fallback_after = PY_SSIZE_T_MAX
        self.uniform_buffer, self.list_buffer, self.argmax_buffer = Buffer(), Buffer(), Buffer()
        self.revision_buffer, self.entry_buffer = Buffer(), Buffer()
        self.extend_states()

    @property
    def probabilities(self):
        """The fixed strategy's probabilities, by pair."""
        cdef Py_ssize_t size = self.state_count * self.table.action_count * sizeof(double)
        return memoryview((<char*>self.greedy.values)[:size]).cast("d")

    def find_scheduled_steps(self, states, ages):
        """Return the mask of the steps, given by state and index, whose action is scheduled."""
        cdef const int32_t[::1] state_view = copy_indices("states", states, 0, self.state_count)
        cdef const int32_t[::1] age_view = copy_indices("ages", ages, 0, MAX_EPISODE_STEPS)
        cdef uint8_t[::1] mask = np.zeros(min(len(state_view), len(age_view)), np.uint8)
        cdef Py_ssize_t k
        for k in range(mask.shape[0]):
            mask[k] = self.find_scheduled_action(state_view[k], age_view[k]) >= 0
        return mask.base.view(bool)

    cdef int extend_states(self) except -1:
        """Add the states that the space has gained, with every legal action greedy."""
        cdef Py_ssize_t state, pair, legal_count, width = self.table.action_count
        cdef Py_ssize_t count = self.space.state_count
        self.greedy.extend_states()
        if self.schedule is not None:
            self.schedule.extend_states(self.space)
        if self.fallback is not None:
            self.fallback.extend_states()
        self.uniform = <double*>self.uniform_buffer.reserve(count * width * sizeof(double))
        self.state_revisions = <Py_ssize_t*>self.revision_buffer.reserve(count * sizeof(Py_ssize_t))
        for state in range(self.state_count, count):
            legal_count = 0
            for pair in range(state * width, (state + 1) * width):
                legal_count += self.space.legal[pair]
            for pair in range(state * width, (state + 1) * width):
                self.uniform[pair] = self.space.legal[pair] / <double>legal_count
        if not self.fixed:
            self.argmax_cache = <ArgmaxCache*>self.argmax_buffer.reserve(
                count * sizeof(ArgmaxCache)
            )
            self.table.action_lists = <int32_t*>self.list_buffer.reserve(
                count * (ACTION_LIST_HEADER + width) * sizeof(int32_t)
            )
            for state in range(self.state_count, count):
                self.update_greedy_actions(state, &self.uniform[state * width])
        elif not self.source.has_table or self.schedule is not None:
            build_action_entries(self)
        self.state_count = count
        return 0

    cdef bint update_greedy_actions(self, Py_ssize_t state, const double* values) noexcept nogil:
        """Make the legal actions with the highest values greedy. Return whether that is new."""
        cdef Py_ssize_t action, width = self.table.action_count
        cdef Py_ssize_t best_count = 0, best_action = 0, listed = 0
        cdef const uint8_t* legal = &self.space.legal[state * width]
        cdef int32_t* actions = &self.table.action_lists[state * (ACTION_LIST_HEADER + width)]
        cdef double* greedy = &self.greedy.values[state * width]
        cdef ArgmaxCache* argmax = &self.argmax_cache[state]
        cdef double top = -INFINITY, second = -INFINITY, q
        for action in range(width):
            q = values[action] if legal[action] else -INFINITY
            top, second = max(top, q), max(second, min(top, q))
        for action in range(width):
            best_count += legal[action] & (values[action] == top)
            best_action += action * (legal[action] & (values[action] == top))
        # After a tie any update changes the greedy set, so the cache entry must never validate.
        argmax.best = state * width + best_action if best_count == 1 else NO_CELL
        argmax.values[0], argmax.values[1] = top if best_count == 1 else -INFINITY, second
        if best_count == actions[0]:
            while listed < best_count and values[actions[ACTION_LIST_HEADER + listed]] == top:
                listed += 1
            if listed == best_count:
                return False
        actions[0], actions[1], listed = best_count, best_count, 0
        for action in range(width):
            greedy[action] = 0
            if legal[action] and values[action] == top:
                greedy[action] = 1.0 / best_count
                actions[ACTION_LIST_HEADER + listed] = action
                listed += 1
            elif legal[action]:
                actions[ACTION_LIST_HEADER + actions[1]] = action
                actions[1] += 1
        self.revision += 1
        self.state_revisions[state] = self.revision
        return True

    cdef void prefetch_state(self, Py_ssize_t state) noexcept nogil:
        """Prefetch what `update_greedy_actions` reads."""
        cdef Py_ssize_t width = self.table.action_count
        prefetch(&self.space.legal[state * width])
        prefetch(&self.greedy.values[state * width])
        prefetch_actions(&self.table, state)

    cdef void set_epsilon(self, double epsilon) noexcept nogil:
        if epsilon != self.epsilon:
            self.epsilon, self.table.explore_threshold = epsilon, <uint64_t>(epsilon * 4294967296.0)
            self.revision = self.global_revision = self.revision + 1

    cdef void write_probabilities(
        self, const Step* steps, Py_ssize_t size, double* probabilities, bint exploring_starts
    ) noexcept nogil:
        """Write the probability of each step's action."""
        cdef double epsilon = self.epsilon
        cdef Py_ssize_t t
        for t in range(size):
            probabilities[t] = self.get_probability(steps[t].pair, epsilon)
        for t in range(size if exploring_starts else 0):
            if t + 1 == size or steps[t + 1].flags & EPISODE_END:
                probabilities[t] = self.uniform[steps[t].pair]


cdef int build_action_entries(ActionSampler self) except -1:
    cdef Py_ssize_t state, action, width = self.table.action_count, count = self.space.state_count
    cdef Buffer scratch = Buffer()
    cdef WeightedOutcome* row = <WeightedOutcome*>scratch.reserve(width * sizeof(WeightedOutcome))
    self.table.entries = <AliasEntry*>self.entry_buffer.reserve(count * width * sizeof(AliasEntry))
    for state in range(self.state_count, count):
        for action in range(width):
            row[action] = WeightedOutcome(self.greedy.values[state * width + action], action)
        build_alias_entries(&self.table.entries[state * width], row, width)
    return 0
