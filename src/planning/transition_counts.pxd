cdef enum:
    START_PAIR = -1  # a virtual pair, whose outcomes are the first states of the episodes
    MAX_LINEAR_BITS = 2  # an outcome list of a higher capacity has a hash index

cdef enum:
    LEGAL = 1  # the action was legal on some visit to the state

cdef struct Outcome:
    double count
    double reward  # the mean
    double squared_error  # the sum of squared deviations of the rewards from their mean
    int32_t next_state
    int32_t slot  # one slot of the list's hash index: an offset in the list plus 1, or 0

cdef struct PairRecord:
    double count
    Py_ssize_t first  # the index of its first outcome
    int32_t length
    uint8_t capacity_bits
    uint8_t flags

cdef struct PairTiming:  # kept apart from PairRecord, because few steps touch it
    double final_count  # its terminations in episodes of length `final_length`
    double final_length  # of the longest episode that it has terminated
    double extra_duration  # the sum of (duration - 1)
    double duration_squares  # the sum of (duration - 1) ** 2


@cython.final
cdef class TransitionCounts:
    cdef PairRecord* pairs  # by cell of the value table, from START_PAIR
    cdef PairTiming* timings  # by cell
    cdef Outcome* outcomes
    cdef Buffer pair_buffer, timing_buffer, outcome_buffer
    cdef Py_ssize_t allocated_count, outcome_count, tried_count
    # By capacity_bits: a free block's index plus 1, or 0. Its first count links to the next one.
    cdef Py_ssize_t free_blocks[32]
    cdef Py_ssize_t max_lengths[2]  # of the terminated episodes, and of the truncated ones
    cdef Py_ssize_t truncation_range[2]  # the least and greatest truncated length of a run, or 0

    cdef Outcome* append_outcome(self, Py_ssize_t cell, int32_t next_state) except NULL nogil
    cdef int add_batch(self, const StepBatch* batch, const int32_t* state_of) except -1 nogil

    cdef inline int add(
        self, Py_ssize_t cell, int32_t next_state, double count, double reward, double squared_error
    ) except -1 nogil:
        """Add `count` transitions with the given mean reward (Chan's update)."""
        cdef Outcome* outcome = find_outcome(self.outcomes, &self.pairs[cell], next_state)
        if outcome == NULL:
            outcome = self.append_outcome(cell, next_state)
            outcome.reward = reward
        cdef double deviation = reward - outcome.reward, shift
        if deviation:
            shift = deviation * (count / (outcome.count + count))
            squared_error += deviation * shift * outcome.count
            outcome.reward += shift
        outcome.squared_error += squared_error
        outcome.count += count
        self.pairs[cell].count += count
        return 0

    cdef inline void end_episode(
        self, Py_ssize_t last_cell, Py_ssize_t length, bint truncated
    ) noexcept nogil:
        self.max_lengths[truncated] = max(self.max_lengths[truncated], length)
        if truncated:
            self.truncation_range[0] = min(self.truncation_range[0] or length, length)
            self.truncation_range[1] = max(self.truncation_range[1], length)
        elif length == self.max_lengths[0]:
            add_terminations(&self.timings[last_cell], 1, length)


cdef inline void add_terminations(PairTiming* timing, double count, double length) noexcept nogil:
    if length > timing.final_length:
        timing.final_count, timing.final_length = 0, length
    if length == timing.final_length:
        timing.final_count += count


cdef inline int32_t* find_slot(Outcome* first, int bits, int32_t next_state) noexcept nogil:
    """Return the slot of `next_state` in a list's hash index, or the empty slot for it."""
    cdef Py_ssize_t index = hash_key(next_state + 1, bits)
    while first[index].slot and first[first[index].slot - 1].next_state != next_state:
        index = (index + 1) & ((<Py_ssize_t>1 << bits) - 1)
    return &first[index].slot


cdef inline Outcome* find_outcome(
    Outcome* outcomes, const PairRecord* pair, int32_t next_state
) noexcept nogil:
    cdef Outcome* first = &outcomes[pair.first]
    cdef Py_ssize_t index, slot = 0
    if pair.capacity_bits > MAX_LINEAR_BITS:
        slot = find_slot(first, pair.capacity_bits, next_state)[0]
    else:
        for index in range(pair.length):
            slot += (index + 1) * (first[index].next_state == next_state)
    return &first[slot - 1] if slot else NULL


cdef inline int32_t get_next_row(
    const StepBatch* batch, Py_ssize_t t, const int32_t* state_of
) noexcept nogil:
    """Return the row of the state after step `t`. `state_of` maps a cell to its row."""
    cdef Step step = batch.steps[t]
    if not step.flags & EPISODE_END:
        return state_of[map_index(batch.cell_of, batch.steps[t - 1].pair)]
    if step.flags & TRUNCATED:
        return map_index(batch.row_of, step.flags >> FLAG_BITS)
    return TERMINATED


cdef TransitionCounts bind_counts(ValueTable table)
