"""The counts of the transitions that a value table has observed.

Each pair has a contiguous list with one entry per distinct next state, so memory does not depend
on the number of steps or of distinct rewards. A full list moves to a block of twice the size.
"""

cdef struct Transition:
    double count
    double reward
    double squared_error
    int32_t pair
    int32_t next_state

TRANSITION_DTYPE = np.dtype(
    [(name, np.float64) for name in ("count", "reward", "squared_error")]
    + [("pair", np.int32), ("next_state", np.int32)]
)
TIMING_DTYPE = np.dtype([
    (name, np.float64)
    for name in ("final_count", "final_length", "extra_duration", "duration_squares")
])


@cython.final
cdef class TransitionCounts:
    """Indexed by the cells and rows of one value table, and guarded by its lock."""

    def __cinit__(self):
        self.pair_buffer, self.timing_buffer, self.outcome_buffer = Buffer(), Buffer(), Buffer()
        self.outcomes = <Outcome*>self.outcome_buffer.reserve(0)  # an empty list points here

    cdef Outcome* append_outcome(self, Py_ssize_t cell, int32_t next_state) except NULL nogil:
        cdef PairRecord* pair = &self.pairs[cell]
        cdef Py_ssize_t capacity = <Py_ssize_t>1 << pair.capacity_bits
        if pair.capacity_bits > MAX_LINEAR_BITS:
            capacity -= capacity // 4  # the maximum load of the hash index
        if pair.length == 0:
            move_outcomes(self, pair, 0)
            pair.flags |= LEGAL
            self.tried_count += cell != START_PAIR
        elif pair.length == capacity:
            move_outcomes(self, pair, pair.capacity_bits + 1)
        cdef Outcome* first = &self.outcomes[pair.first]
        first[pair.length].next_state = next_state
        if pair.capacity_bits > MAX_LINEAR_BITS:
            find_slot(first, pair.capacity_bits, next_state)[0] = pair.length + 1
        pair.length += 1
        self.outcome_count += 1
        return &first[pair.length - 1]

    cdef int add_batch(self, const StepBatch* batch, const int32_t* state_of) except -1 nogil:
        """Count the steps in time order. `state_of` maps a cell to its row."""
        cdef Py_ssize_t t, cell, ahead, length = 0
        cdef int32_t next_state
        cdef Step step
        for t in reversed(range(batch.size)):
            ahead = map_index(batch.cell_of, batch.steps[max(t - 2 * STEPS_AHEAD, 0)].pair)
            prefetch(&self.pairs[ahead])
            prefetch(&state_of[ahead])
            ahead = map_index(batch.cell_of, batch.steps[max(t - STEPS_AHEAD, 0)].pair)
            prefetch(&self.outcomes[self.pairs[ahead].first])
            prefetch(&self.outcomes[self.pairs[ahead].first + 2])
            step = batch.steps[t]
            cell = map_index(batch.cell_of, step.pair)
            if length == 0:
                self.add(START_PAIR, state_of[cell], 1, 0, 0)
            length += 1
            next_state = get_next_row(batch, t, state_of)
            self.add(cell, next_state, 1, step.reward, 0)
            if step.flags & EPISODE_END:
                self.end_episode(cell, length, next_state != TERMINATED)
                length = 0
        return 0


cdef int move_outcomes(TransitionCounts counts, PairRecord* pair, int bits) except -1 nogil:
    """Move the pair's list to a block of 2 ** bits entries, and free its previous block."""
    cdef Py_ssize_t index, begin = counts.free_blocks[bits] - 1
    if begin < 0:
        begin, index = counts.allocated_count, counts.allocated_count + (<Py_ssize_t>1 << bits)
        counts.outcomes = <Outcome*>counts.outcome_buffer.reserve(index * sizeof(Outcome))
        counts.allocated_count = index
    else:
        counts.free_blocks[bits] = <Py_ssize_t>counts.outcomes[begin].count
    cdef Outcome* first = <Outcome*>memset(&counts.outcomes[begin], 0, sizeof(Outcome) << bits)
    for index in range(pair.length):
        first[index] = counts.outcomes[pair.first + index]
        first[index].slot = 0
    if pair.length:
        counts.outcomes[pair.first].count = counts.free_blocks[pair.capacity_bits]
        counts.free_blocks[pair.capacity_bits] = pair.first + 1
    for index in range(pair.length if bits > MAX_LINEAR_BITS else 0):
        find_slot(first, bits, first[index].next_state)[0] = index + 1
    pair.first, pair.capacity_bits = begin, bits
    return 0


cdef TransitionCounts bind_counts(ValueTable table):
    """Return the table's counts, with a record for each of its cells. Needs the table's lock."""
    cdef TransitionCounts counts = table.transitions or TransitionCounts()
    cdef Py_ssize_t size = (table.pairs.count + 1) * sizeof(PairRecord)
    counts.pairs = <PairRecord*>counts.pair_buffer.reserve(size) - START_PAIR
    size = table.pairs.count * sizeof(PairTiming)
    counts.timings = <PairTiming*>counts.timing_buffer.reserve(size)
    table.transitions = counts
    return counts


cdef tuple copy_counts(TransitionCounts counts, const int32_t[::1] cells):
    """Return `(transitions, pair_flags, timings, max_lengths)`, where pair k is `cells[k]`."""
    cdef Transition[::1] transitions = np.empty(counts.outcome_count, TRANSITION_DTYPE)
    cdef uint8_t[::1] flags = np.empty(len(cells), np.uint8)
    cdef PairTiming[::1] timings = np.empty(len(cells), TIMING_DTYPE)
    cdef const PairRecord* record = &counts.pairs[START_PAIR]
    cdef const Outcome* outcome
    cdef Py_ssize_t pair, offset, index = 0
    for pair in range(START_PAIR, len(cells)):
        if pair != START_PAIR:
            record = &counts.pairs[cells[pair]]
            flags[pair] = record.flags
            timings[pair] = counts.timings[cells[pair]]
        for offset in range(record.length):
            outcome = &counts.outcomes[record.first + offset]
            transitions[index] = Transition(
                outcome.count, outcome.reward, outcome.squared_error, pair, outcome.next_state
            )
            index += 1
    return transitions.base, flags.base, timings.base, counts.max_lengths


def export_table(ValueTable table not None):
    """Return `table._export()`, and the result of `copy_counts` or None."""
    table.lock.enter(False)
    try:
        if table.transitions is None:
            return table._export(), None
        cells = np.arange(table.pairs.count, dtype=np.int32)
        return table._export(), copy_counts(bind_counts(table), cells)
    finally:
        table.lock.leave()


def merge_counts(
    ValueTable table not None,
    PairVocabulary vocabulary not None,
    const Transition[::1] transitions not None,
    const uint8_t[::1] flags not None,
    const PairTiming[::1] timings not None,
    max_lengths,
):
    """Add exported counts, which are indexed by `vocabulary`, to those of `table`."""
    cdef Transition[::1] copies = np.array(transitions, TRANSITION_DTYPE)
    cdef Transition entry
    cdef Py_ssize_t index, pair_count = len(vocabulary), state_count = len(vocabulary.states)
    cdef Py_ssize_t[2] lengths = list(max_lengths)
    validate_length("flags", len(flags), pair_count)
    validate_length("timings", len(timings), pair_count)
    if not np.isfinite(np.asarray(timings).view(np.float64)).all():
        raise ValueError("timings must be finite")
    for index in range(len(copies)):
        entry = copies[index]
        if not (
            START_PAIR <= entry.pair < pair_count
            and TERMINATED + (entry.pair == START_PAIR) <= entry.next_state < state_count
            and 1 <= entry.count < 1e18
            and isfinite(entry.reward)
            and entry.squared_error >= 0
        ):
            raise ValueError(f"transition {index} has a field out of range: {entry}")
    cdef IndexMapping mapping
    cdef TransitionCounts counts
    cdef PairTiming* timing
    table.lock.enter(True)
    try:
        mapping = table.bind(vocabulary)
        counts = bind_counts(table)
        for index in range(2):
            counts.max_lengths[index] = max(counts.max_lengths[index], lengths[index])
        for index in range(pair_count):
            counts.pairs[map_index(mapping.cell_of, index)].flags |= flags[index] & LEGAL
            timing = &counts.timings[map_index(mapping.cell_of, index)]
            add_terminations(timing, timings[index].final_count, timings[index].final_length)
            timing.extra_duration += timings[index].extra_duration
            timing.duration_squares += timings[index].duration_squares
        for index in range(len(copies)):
            entry = copies[index]
            if entry.pair != START_PAIR:
                entry.pair = map_index(mapping.cell_of, entry.pair)
            if entry.next_state != TERMINATED:
                entry.next_state = map_index(mapping.row_of, entry.next_state)
            counts.add(entry.pair, entry.next_state, entry.count, entry.reward, entry.squared_error)
    finally:
        table.lock.leave()
