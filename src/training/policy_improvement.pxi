"""Policy improvement between rounds, during each of which the engine's policy is frozen."""

cdef struct PolicyChangeCounts:  # of the states whose greedy actions changed
    Py_ssize_t all
    Py_ssize_t converged

cdef enum:
    STATES_PER_CHANGE = 256  # a round may change one state, plus one in this many
    CONVERGED_VISITS = 32  # with this many for each action, a change is a near tie between means


cdef double adapt_round_length(
    double length, PolicyChangeCounts changes, Py_ssize_t state_count, Py_ssize_t episode_count
) noexcept nogil:
    """Return the next round's episodes: so few that freezing the policy loses almost nothing."""
    if length < episode_count / 16.0:
        changes.all -= changes.converged
    length *= 1.25 if changes.all <= 1 + state_count // STATES_PER_CHANGE else 0.5
    return max(1.0, min(length, episode_count / 8.0))


@cython.final
@cython.internal
cdef class PolicyImprover:
    """Keeps a sampler's greedy actions, and optionally a greedy target, in step with the values."""

    cdef StateActionSpace space
    cdef ActionSampler sampler
    cdef const UpdateContext* context  # its owner keeps it valid
    cdef PairProbabilities target  # the greedy policy for off-policy control, or None
    cdef Py_ssize_t state_count
    cdef double[::1] values
    cdef int32_t* dirty_states  # those whose greedy actions may have changed
    cdef uint8_t* is_dirty
    cdef Py_ssize_t dirty_count
    cdef bint all_dirty
    cdef Buffer dirty_buffer, flag_buffer

    def __cinit__(self, ActionSampler sampler not None, bint has_target):
        self.sampler, self.space = sampler, sampler.space
        self.target = PairProbabilities(self.space, None) if has_target else None
        self.values = np.empty(self.space.action_count)
        self.dirty_buffer, self.flag_buffer = Buffer(), Buffer()

    cdef int extend_states(self) except -1:
        """Add the states that the space has gained."""
        cdef Py_ssize_t state, count = self.space.state_count
        self.dirty_states = <int32_t*>self.dirty_buffer.reserve((count + 1) * sizeof(int32_t))
        self.is_dirty = <uint8_t*>self.flag_buffer.reserve(count)
        for state in range(self.state_count, count):
            improve_state(self, state)
        self.state_count = count
        return 0

    cdef void mark_dirty_states(self, const Step* steps, Py_ssize_t size) noexcept nogil:
        """Record the states whose greedy actions the update from these steps may have changed."""
        cdef uint32_t pair, state, width = self.space.action_count  # dividing beats a cache miss
        cdef Py_ssize_t t
        cdef bint is_clean = False
        self.all_dirty |= size > self.state_count * width // 2
        self.all_dirty |= self.space.repeats_labels  # a cell then belongs to several states
        for t in range(0 if self.all_dirty else size):
            pair = steps[min(t + STEPS_AHEAD, size - 1)].pair
            prefetch_stats(get_stats(self, pair))
            if self.target is None:
                prefetch(&self.sampler.argmax_cache[pair // width])
            pair = steps[t].pair
            state = pair // width
            if self.target is None:
                is_clean = update_argmax_cache(
                    &self.sampler.argmax_cache[state], pair, get_mean(get_stats(self, pair))
                )
            self.dirty_states[self.dirty_count] = state
            self.dirty_count += not (is_clean | self.is_dirty[state])
            self.is_dirty[state] |= not is_clean

    cdef PolicyChangeCounts improve(self) noexcept nogil:
        """Update the greedy actions of the dirty states."""
        cdef Py_ssize_t k, state, ahead, count = self.dirty_count, width = self.space.action_count
        cdef PolicyChangeCounts changes = PolicyChangeCounts(0, 0)
        for k in range(self.state_count if self.all_dirty else count):
            state = k
            if not self.all_dirty:
                state, ahead = self.dirty_states[k], self.dirty_states[min(k + 4, count - 1)]
                prefetch_stats(get_stats(self, ahead * width))
                prefetch_stats(get_stats(self, (ahead + 1) * width - 1))
                if not self.sampler.fixed:
                    self.sampler.prefetch_state(ahead)
            self.is_dirty[state] = False
            if improve_state(self, state):
                changes.all += 1
                changes.converged += is_converged(self, state)
        self.dirty_count, self.all_dirty = 0, False
        return changes


cdef inline const ReturnStats* get_stats(PolicyImprover self, Py_ssize_t pair) noexcept nogil:
    return &self.context.cells[map_index(self.context.batch.cell_of, pair)]


cdef inline bint improve_state(PolicyImprover self, Py_ssize_t state) noexcept nogil:
    """Return whether the behaviour or the target changed."""
    cdef Py_ssize_t action, best = -1, width = self.space.action_count, first = state * width
    cdef double top = -INFINITY
    cdef bint changed = False
    for action in range(width):
        self.values[action] = get_mean(get_stats(self, first + action))
    if not self.sampler.fixed:
        changed = self.sampler.update_greedy_actions(state, &self.values[0])
    if self.target is not None:  # the first of the best actions that have been learnt
        for action in range(width):
            if self.space.legal[first + action] and get_stats(
                self, first + action
            ).status != UNVISITED:
                best += (action - best) * (self.values[action] > top)
                top = max(top, self.values[action])
        for action in range(width):
            changed |= self.target.values[first + action] != (action == best)
            self.target.values[first + action] = action == best
    return changed


cdef bint is_converged(PolicyImprover self, Py_ssize_t state) noexcept nogil:
    cdef Py_ssize_t pair, width = self.space.action_count
    for pair in range(state * width, (state + 1) * width):
        if self.space.legal[pair] and get_stats(self, pair).visits < CONVERGED_VISITS:
            return False
    return self.context.config.is_mergeable
