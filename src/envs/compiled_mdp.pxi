"""A finite MDP, compiled into alias tables."""


@cython.final
cdef class CompiledMDP(TransitionSource):
    """Copies and validates every array of a FiniteMDP, so that the engine needs no checks."""

    def __cinit__(self, model):
        self.buffers, self.space = [], StateActionSpace(model.actions)
        self.space.freeze(model.observations, model.legal)
        self.space.revisits = model.revisits
        self.has_table = True
        self.state_count, self.outcome_count = len(model.observation_of), len(model.probability)
        if not (0 < self.state_count <= MAX_STATES and 0 < self.outcome_count <= MAX_PAIRS):
            raise ValueError(
                f"a table must have 1 to {MAX_STATES:,} states and 1 to {MAX_PAIRS:,} outcomes, "
                f"got {self.state_count:,} states and {self.outcome_count:,} outcomes"
            )
        compile_layout(self, model)
        compile_outcomes(self, model)
        self.starts[0] = compile_starts(self, model.start)
        self.starts[1] = compile_starts(self, model.exploring_start)

    cdef EnvStream open_stream(self, const uint64_t* seed):
        cdef TableStream stream = TableStream()
        stream.mdp = self
        seed_stream(&stream.generator, seed)
        return stream


@cython.final
@cython.internal
cdef class TableStream(EnvStream):
    cdef CompiledMDP mdp
    cdef Py_ssize_t state

    cdef Py_ssize_t reset(self, bint exploring_start) except -3 nogil:
        cdef uint32_t word = draw_word(&self.generator) >> 32
        self.state = sample_start(&self.mdp.starts[exploring_start], word) - 1
        return map_index(self.mdp.table.observation_of, self.state)

    cdef Py_ssize_t step(self, Py_ssize_t action, double* reward) except -3 nogil:
        cdef const SamplingTable* table = &self.mdp.table
        cdef uint32_t word = draw_word(&self.generator) >> 32
        cdef Step outcome = table.outcomes[sample_outcome(table, self.state, action, word)]
        reward[0] = outcome.reward
        if outcome.flags & EPISODE_END:
            return TERMINATED
        self.state = (outcome.flags >> FLAG_BITS) - 1
        return map_index(table.observation_of, self.state)


cdef void* allocate(CompiledMDP mdp, Py_ssize_t size) except NULL:
    cdef Buffer buffer = Buffer()
    mdp.buffers.append(buffer)
    return buffer.reserve(size)


cdef void* copy_array(CompiledMDP mdp, values, dtype, Py_ssize_t count) except NULL:
    array = np.ascontiguousarray(values, dtype).reshape(count)
    cdef const uint8_t[::1] source = array.view(np.uint8)
    return memcpy(allocate(mdp, len(source)), &source[0], len(source))


cdef int compile_layout(CompiledMDP mdp, model) except -1:
    cdef Py_ssize_t observation_count = mdp.space.state_count
    observation_of = copy_indices("observation_of", model.observation_of, 0, observation_count)
    offsets = copy_indices("offsets", model.offsets, 0, mdp.outcome_count + 1)
    widths = np.diff(offsets).reshape(mdp.state_count, mdp.space.action_count)
    if (widths < mdp.space.masks[observation_of]).any():
        raise ValueError(f"offsets must give each legal action an outcome, got {offsets}")
    mdp.table.action_count, mdp.max_state_outcomes = widths.shape[1], widths.sum(axis=1).max()
    if not np.array_equal(observation_of, np.arange(mdp.state_count)):
        mdp.table.observation_of = <int32_t*>copy_array(
            mdp, observation_of, np.int32, mdp.state_count
        )
    mdp.table.offsets = <uint32_t*>copy_array(mdp, offsets, np.uint32, len(offsets))
    reachable = np.bincount(observation_of, model.exploring_start, observation_count) > 0
    mdp.reachable = <uint8_t*>copy_array(mdp, reachable, np.uint8, observation_count)
    return 0


cdef int compile_outcomes(CompiledMDP mdp, model) except -1:
    cdef SamplingTable* table = &mdp.table
    cdef Py_ssize_t count = mdp.outcome_count
    cdef const int32_t[::1] next_state = copy_indices(
        "next_state", model.next_state, -1, mdp.state_count
    ).reshape(count)
    cdef const double[::1] rewards = np.ascontiguousarray(model.reward, np.float64).reshape(count)
    if not np.all(np.greater(model.probability, 0) & np.isfinite(model.probability)):
        raise ValueError(f"probability must be positive and finite, got {model.probability}")
    table.probabilities = <double*>copy_array(mdp, model.probability, np.float64, count)
    cdef AliasEntry* entries = <AliasEntry*>allocate(mdp, count * sizeof(AliasEntry))
    cdef Step* outcomes = <Step*>allocate(mdp, count * sizeof(Step))
    cdef WeightedOutcome* row = <WeightedOutcome*>allocate(
        mdp, mdp.max_state_outcomes * sizeof(WeightedOutcome)
    )
    cdef Py_ssize_t state, action, first, end, k, pair
    cdef uint32_t flags
    for state in range(mdp.state_count):
        for action in range(table.action_count):
            first = table.offsets[state * table.action_count + action]
            end = table.offsets[state * table.action_count + action + 1]
            pair = map_index(table.observation_of, state) * table.action_count + action
            for k in range(first, end):
                flags = <uint32_t>(next_state[k] + 1) << FLAG_BITS
                outcomes[k] = Step(rewards[k], pair, flags or EPISODE_END)
                row[k - first] = WeightedOutcome(table.probabilities[k], k)
            build_alias_entries(&entries[first], row, end - first)
    table.entries, table.outcomes = entries, outcomes
    return 0


cdef StartDistribution compile_starts(CompiledMDP mdp, distribution) except *:
    cdef double* probabilities = <double*>copy_array(mdp, distribution, np.float64, mdp.state_count)
    cdef Buffer scratch = Buffer()
    cdef WeightedOutcome* row = <WeightedOutcome*>scratch.reserve(
        mdp.state_count * sizeof(WeightedOutcome)
    )
    cdef Py_ssize_t state, width = 0
    for state in range(mdp.state_count):
        if 0 < probabilities[state] <= 2:
            row[width] = WeightedOutcome(probabilities[state], state + 1)
            width += 1
        else:
            probabilities[state] = 0
    if width == 0:
        raise ValueError(f"start must give some state a positive probability, got {distribution}")
    cdef AliasEntry* entries = <AliasEntry*>allocate(mdp, width * sizeof(AliasEntry))
    build_alias_entries(entries, row, width)
    return StartDistribution(entries, width, probabilities)
