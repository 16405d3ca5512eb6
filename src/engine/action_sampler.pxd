cdef enum:
    # A state's action list is its greedy count, its legal count, and then its legal actions with
    # the greedy ones first.
    ACTION_LIST_HEADER = 2

cdef struct ActionTable:
    Py_ssize_t action_count
    int32_t* action_lists  # by state; unused under a fixed strategy
    uint64_t explore_threshold  # epsilon * 2 ** 32
    AliasEntry* entries  # by pair; NULL unless a fixed strategy samples actions on their own


cdef inline Py_ssize_t sample_epsilon_greedy(
    const ActionTable* table, Py_ssize_t state, uint32_t word, bint explores
) noexcept nogil:
    """Sample an epsilon-greedy action, or a uniform legal one if `explores`."""
    cdef const int32_t* actions = &table.action_lists[state * (
        ACTION_LIST_HEADER + table.action_count
    )]
    cdef uint64_t count = actions[(word < table.explore_threshold) | explores]
    # Multiplying by the golden ratio makes the words on each side of the threshold uniform again.
    cdef uint32_t mixed = word * <uint32_t>0x9E3779B9U
    return actions[ACTION_LIST_HEADER + ((mixed * count) >> 32)]


cdef inline Py_ssize_t sample_action(
    const ActionTable* table, Py_ssize_t state, uint32_t word
) noexcept nogil:
    if table.entries:
        return sample_alias(table.entries, state * table.action_count, table.action_count, word)
    return sample_epsilon_greedy(table, state, word, False)


cdef inline void prefetch_actions(const ActionTable* table, Py_ssize_t state) noexcept nogil:
    """Prefetch what `sample_action` reads."""
    if table.entries:
        prefetch(&table.entries[state * table.action_count])
    else:
        prefetch(&table.action_lists[state * (ACTION_LIST_HEADER + table.action_count)])


@cython.final
cdef class ActionSampler:
    cdef readonly TransitionSource source
    cdef StateActionSpace space
    cdef ActionTable table
    cdef bint fixed, exploring_starts
    cdef public bint returns_only  # a rollout may write one step an episode, holding its return
    cdef readonly ScheduleTable schedule  # None, or it overrides the fixed strategy where it can
    cdef double epsilon
    cdef Py_ssize_t state_count  # of the space, when `extend_states` last ran
    cdef PairProbabilities greedy  # the probabilities when not exploring, or the fixed strategy
    cdef double* uniform  # by pair: the probabilities when exploring
    cdef ArgmaxCache* argmax_cache  # by state, over its legal pairs

    # An exploring policy may never terminate, so after `fallback_after` steps of an episode, or
    # somewhat later, the epsilon-greedy `fallback` selects the actions.
    cdef ActionSampler fallback
    cdef Py_ssize_t fallback_after

    # For tables that are derived from the probabilities.
    cdef Py_ssize_t revision  # increases whenever a probability changes
    cdef Py_ssize_t global_revision  # of the last change to every state
    cdef Py_ssize_t* state_revisions  # of the last change to each state's greedy actions

    cdef Buffer uniform_buffer, list_buffer, argmax_buffer, revision_buffer, entry_buffer

    cdef int extend_states(self) except -1
    cdef bint update_greedy_actions(self, Py_ssize_t state, const double* values) noexcept nogil
    cdef void prefetch_state(self, Py_ssize_t state) noexcept nogil
    cdef void set_epsilon(self, double epsilon) noexcept nogil
    cdef void write_probabilities(
        self, const Step* steps, Py_ssize_t size, double* probabilities, bint exploring_starts
    ) noexcept nogil

    cdef inline Py_ssize_t find_scheduled_action(
        self, Py_ssize_t state, Py_ssize_t age
    ) except -2 nogil:
        """Return the legal action that the schedule has for step `age`, or -1."""
        if self.schedule is None:
            return -1
        return self.schedule.find_action(
            self.schedule.columns[state], age, &self.space.legal[state * self.table.action_count]
        )

    cdef inline Py_ssize_t select_action(
        self, Py_ssize_t state, Py_ssize_t age, uint32_t word
    ) except -1 nogil:
        """Return the scheduled action, or else sample one."""
        cdef Py_ssize_t action = self.find_scheduled_action(state, age)
        return action if action >= 0 else sample_action(&self.table, state, word)

    cdef inline double get_probability(self, Py_ssize_t pair, double epsilon) noexcept nogil:
        return epsilon * self.uniform[pair] + (1 - epsilon) * self.greedy.values[pair]

    cdef inline bint has_changed(self, Py_ssize_t state, Py_ssize_t revision) noexcept nogil:
        """Return whether the state's probabilities have changed since `revision`."""
        return max(self.state_revisions[state], self.global_revision) > revision
