"""Common random numbers for a table.

Each step's random word is addressed by its episode and its index: one half selects the action, and
the other the outcome. Both invert a cumulative distribution, so similar distributions give the
same result for most words, which the alias method does not.

The episodes of a chunk advance in lockstep, so that the processor overlaps their look-ups. Only
those that visit a state where the strategies differ are sampled again for the other strategies.
"""

cdef enum:
    MIN_TABLE_BLOCK_STEPS = 65536
    BUCKETS_PER_ENTRY = 2  # of a guide table (Chen and Asau, 1974)

cdef struct CdfEntry:
    double reward
    uint32_t max_word  # the largest word that selects this entry or an earlier one of its row
    uint32_t target  # for an outcome its next node; for an action its index in `outcome_rows`

cdef struct CdfRow:
    uint32_t first_bucket
    uint32_t bucket_count

cdef struct NodeRow:  # what one strategy does at one node
    CdfRow row  # of outcomes, or of actions if `is_stochastic`
    uint8_t is_stochastic
    uint8_t differs  # between the strategies

cdef struct StrategyTables:  # one strategy's view of CdfTables, which a loop keeps in registers
    const NodeRow* rows
    const CdfRow* outcome_rows
    const CdfEntry* entries
    const uint32_t* guide
    const int32_t* observation_of
    Py_ssize_t action_count

cdef struct Lane:
    uint64_t key
    uint32_t node
    uint32_t episode


@cython.final
@cython.internal
cdef class CdfTables:
    """The inverse cumulative distributions of all strategies, which the rollouts of a run share."""

    cdef CompiledMDP mdp
    cdef PyObject* scheduled_samplers[MAX_STRATEGIES]  # borrowed; NULL for a stationary strategy
    cdef Py_ssize_t entry_count
    cdef CdfEntry* entries
    cdef uint32_t* guide  # by bucket: the first entry that a word in the bucket can select
    cdef CdfRow* outcome_rows  # by state * action_count + action; empty until a strategy needs it
    cdef NodeRow* node_rows  # by strategy * (state_count + 1) + node
    cdef Buffer entry_buffer, guide_buffer, outcome_buffer, node_buffer


cdef CdfTables build_tables(tuple samplers):
    cdef CdfTables tables = CdfTables()
    cdef CompiledMDP mdp = <CompiledMDP?>(<ActionSampler>samplers[0]).source
    cdef Py_ssize_t strategy, state, pair, offset, width = mdp.table.action_count
    cdef const double* first_probabilities = (<ActionSampler>samplers[0]).greedy.values
    cdef const double* probabilities
    cdef NodeRow* rows
    tables.mdp, tables.entry_buffer, tables.guide_buffer = mdp, Buffer(), Buffer()
    tables.outcome_buffer, tables.node_buffer = Buffer(), Buffer()
    tables.outcome_rows = <CdfRow*>tables.outcome_buffer.reserve(
        mdp.state_count * width * sizeof(CdfRow)
    )
    tables.node_rows = <NodeRow*>tables.node_buffer.reserve(
        len(samplers) * (mdp.state_count + 1) * sizeof(NodeRow)
    )
    append_entry(tables, 1, START)  # row 0 ends the episode
    finish_row(tables, 0)
    for strategy in range(len(samplers)):
        if (<ActionSampler>samplers[strategy]).schedule is not None:
            tables.scheduled_samplers[strategy] = <PyObject*>samplers[strategy]
            for pair in range(mdp.state_count * width):
                if mdp.table.offsets[pair] < mdp.table.offsets[pair + 1]:
                    build_outcome_row(tables, pair)
        probabilities = (<ActionSampler>samplers[strategy]).greedy.values
        rows = tables.node_rows + strategy * (mdp.state_count + 1)
        for state in range(mdp.state_count):
            offset = map_index(mdp.table.observation_of, state) * width
            if strategy and not memcmp(
                probabilities + offset, first_probabilities + offset, width * sizeof(double)
            ):
                rows[state + 1] = tables.node_rows[state + 1]
            else:
                rows[state + 1] = build_node_row(tables, state, probabilities + offset)
                tables.node_rows[state + 1].differs = strategy > 0
    return tables


cdef NodeRow build_node_row(CdfTables tables, Py_ssize_t state, const double* weights) except *:
    """Actions without outcomes are left out, since they occur only in unreachable states."""
    cdef const uint32_t* offsets = tables.mdp.table.offsets
    cdef Py_ssize_t action, first, width = tables.mdp.table.action_count, pair = state * width
    for action in range(width):
        if weights[action] > 0 and offsets[pair + action] < offsets[pair + action + 1]:
            build_outcome_row(tables, pair + action)
    first = tables.entry_count
    for action in range(width):
        if weights[action] > 0 and offsets[pair + action] < offsets[pair + action + 1]:
            append_entry(tables, weights[action], pair + action)
    if tables.entry_count > first + 1:
        return NodeRow(finish_row(tables, first), True, False)
    if tables.entry_count == first:
        return NodeRow(CdfRow(0, BUCKETS_PER_ENTRY), False, False)
    tables.entry_count = first
    return NodeRow(tables.outcome_rows[tables.entries[first].target], False, False)


cdef int build_outcome_row(CdfTables tables, Py_ssize_t pair) except -1:
    if tables.outcome_rows[pair].bucket_count:
        return 0
    cdef const SamplingTable* table = &tables.mdp.table
    cdef Py_ssize_t k, first = tables.entry_count, begin = table.offsets[pair]
    for k in range(begin, table.offsets[pair + 1]):
        append_entry(tables, table.probabilities[k], table.outcomes[k].flags >> FLAG_BITS)
    tables.outcome_rows[pair] = finish_row(tables, first)
    for k in range(tables.entry_count - first):
        tables.entries[first + k].reward = table.outcomes[begin + k].reward
    return 0


cdef inline int append_entry(CdfTables tables, double weight, uint32_t target) except -1:
    """Until `finish_row`, the entry's `reward` holds its weight."""
    if tables.entry_count >= UINT32_MAX // BUCKETS_PER_ENTRY:
        raise MemoryError(f"the strategies need more than {tables.entry_count:,} table entries")
    tables.entries = <CdfEntry*>tables.entry_buffer.reserve(
        (tables.entry_count + 1) * sizeof(CdfEntry)
    )
    tables.entries[tables.entry_count] = CdfEntry(weight, 0, target)
    tables.entry_count += 1
    return 0


cdef CdfRow finish_row(CdfTables tables, Py_ssize_t first) except *:
    """Make a row of the entries from `first` on, with rewards of 0."""
    cdef Py_ssize_t k, bucket, end = tables.entry_count
    cdef CdfRow row = CdfRow(BUCKETS_PER_ENTRY * first, BUCKETS_PER_ENTRY * (end - first))
    cdef CdfEntry* entries = tables.entries
    cdef double total = 0, cumulative = 0
    for k in range(first, end):
        total += entries[k].reward
    for k in range(first, end):
        cumulative += entries[k].reward
        entries[k].max_word = <uint32_t>min(<double>UINT32_MAX, cumulative / total * 4294967296.0)
        entries[k].reward = 0
    entries[end - 1].max_word = UINT32_MAX
    tables.guide = <uint32_t*>tables.guide_buffer.reserve(
        BUCKETS_PER_ENTRY * end * sizeof(uint32_t)
    )
    k = first
    for bucket in range(row.bucket_count):
        while <uint64_t>entries[k].max_word * row.bucket_count < <uint64_t>bucket << 32:
            k += 1
        tables.guide[row.first_bucket + bucket] = k
    return row


cdef inline const CdfEntry* sample_entry(
    const CdfEntry* entries, const uint32_t* guide, CdfRow row, uint32_t word
) noexcept nogil:
    cdef const CdfEntry* entry = entries + guide[
        row.first_bucket + (<uint64_t>word * row.bucket_count >> 32)
    ]
    entry += word > entry.max_word  # without a branch; few buckets span more than two entries
    while unlikely(word > entry.max_word):
        entry += 1
    return entry


cdef inline StrategyTables get_strategy_tables(
    CdfTables tables, Py_ssize_t strategy
) noexcept nogil:
    return StrategyTables(
        tables.node_rows + strategy * (tables.mdp.state_count + 1),
        tables.outcome_rows,
        tables.entries,
        tables.guide,
        tables.mdp.table.observation_of,
        tables.mdp.table.action_count,
    )


cdef inline Py_ssize_t find_node_action(
    StrategyTables tables, PyObject* sampler, uint32_t node, Py_ssize_t age
) except -2 nogil:
    """Return the scheduled action, or -1. `sampler` is NULL unless it has a schedule."""
    if sampler == NULL:
        return -1
    return (<ActionSampler>sampler).find_scheduled_action(
        map_index(tables.observation_of, node - 1), age
    )


cdef inline const CdfEntry* sample_transition(
    StrategyTables tables, uint32_t node, Py_ssize_t action, uint64_t word
) noexcept nogil:
    """Return an outcome of `action`, or if that is -1 of the stationary strategy."""
    cdef CdfRow row = tables.rows[node].row
    if action >= 0:
        row = tables.outcome_rows[(node - 1) * tables.action_count + action]
    elif tables.rows[node].is_stochastic:
        row = tables.outcome_rows[
            sample_entry(tables.entries, tables.guide, row, <uint32_t>word).target
        ]
    return sample_entry(tables.entries, tables.guide, row, word >> 32)


@cython.final
@cython.internal
cdef class PairedTableRollout(PairedRollout):
    cdef CdfTables tables
    cdef GeneratorState generator

    cdef int start(self, const uint64_t* seed, Rollout first) except -1:
        if first is self:
            self.tables = build_tables(self.samplers)
        self.tables = (<PairedTableRollout?>first).tables
        self.min_block_steps = MIN_TABLE_BLOCK_STEPS
        seed_stream(&self.generator, seed)
        return 0

    cdef int sample_chunk(
        self, Py_ssize_t count, ReturnAccumulator accumulator, EpisodeTotals* totals
    ) except -1 nogil:
        cdef uint64_t[CHUNK_EPISODES] keys
        cdef Lane[CHUNK_EPISODES] starts, lanes
        cdef uint8_t[CHUNK_EPISODES] diverged
        cdef StartDistribution distribution = self.tables.mdp.starts[0]
        cdef Py_ssize_t k, strategy, truncated_count, shared_truncated_count = 0, diverged_count = 0
        fill_words(&self.generator, keys, count)
        for k in range(count):
            starts[k] = Lane(keys[k], sample_start(&distribution, keys[k] >> 32), k)
        memset(diverged, not self.sampler.returns_only, count)
        memset(&self.returns[0, 0], 0, count * sizeof(double))
        truncated_count = sample_lanes(self, 0, starts, count, lanes, diverged, totals)
        accumulator.truncated_counts[0] += truncated_count
        for k in range(truncated_count):
            shared_truncated_count += not diverged[lanes[k].episode]
        for k in range(count):
            starts[diverged_count] = starts[k]
            diverged_count += diverged[k]
        for strategy in range(1, self.strategy_count):
            memcpy(&self.returns[strategy, 0], &self.returns[0, 0], count * sizeof(double))
            for k in range(diverged_count):
                self.returns[strategy, starts[k].episode] = 0
            accumulator.truncated_counts[strategy] += shared_truncated_count + sample_lanes(
                self, strategy, starts, diverged_count, lanes, NULL, totals
            )
        accumulator.add(&self.returns[0, 0], CHUNK_EPISODES, count)
        totals.episodes += count
        return 0


cdef inline Py_ssize_t sample_lanes(
    PairedTableRollout self,
    Py_ssize_t strategy,
    const Lane* starts,
    Py_ssize_t count,
    Lane* lanes,
    uint8_t* diverged,
    EpisodeTotals* totals,
) except -1 nogil:
    """Add to the strategy's returns. Return the number of truncated episodes, left in `lanes`."""
    # The constant argument makes the compiler specialise the loop.
    if self.sampler.returns_only:
        return advance_lanes(self, strategy, starts, count, lanes, diverged, totals, True)
    return advance_lanes(self, strategy, starts, count, lanes, NULL, totals, False)


cdef inline Py_ssize_t advance_lanes(
    PairedTableRollout self,
    Py_ssize_t strategy,
    const Lane* starts,
    Py_ssize_t count,
    Lane* lanes,
    uint8_t* diverged,
    EpisodeTotals* totals,
    bint returns_only,
) except -1 nogil:
    cdef StrategyTables tables = get_strategy_tables(self.tables, strategy)
    cdef PyObject* sampler = NULL if returns_only else self.tables.scheduled_samplers[strategy]
    cdef double* returns = &self.returns[strategy, 0]
    cdef const CdfEntry* outcome
    cdef const Lane* source = starts
    cdef Lane* target
    cdef Lane lane
    cdef double discount = 1, total_reward = 0
    cdef uint32_t node
    cdef Py_ssize_t k, action, age = 0
    while count and age < self.max_steps:
        target = lanes
        for k in range(count):
            lane = source[k]
            node = lane.node
            action = find_node_action(tables, sampler, node, age)
            outcome = sample_transition(tables, node, action, compute_word(lane.key, age))
            returns[lane.episode] += discount * outcome.reward
            if not returns_only:
                total_reward += outcome.reward
            lane.node = outcome.target
            target[0] = lane
            target += lane.node != START
            if diverged:
                diverged[lane.episode] |= tables.rows[node].differs
        totals.steps += count
        poll_interrupt(&self.poller, count)
        source, count, discount, age = lanes, target - lanes, discount * self.gamma, age + 1
    totals.truncated += count
    totals.reward += total_reward
    return count
