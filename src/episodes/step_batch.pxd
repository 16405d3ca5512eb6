"""The layout in which learners read episodes.

In *batch order*, episodes are contiguous and each is stored from its last step to its first, so
the backward pass over any number of episodes is one loop with no branch at episode boundaries.
"""

cdef enum:  # Step.flags
    EPISODE_END = 1  # the last step of an episode, which is its first in batch order
    TRUNCATED = 2  # the last step of a truncated episode
    PAIR_REPEAT = 4  # the pair occurred earlier in the episode
    STATE_REPEAT = 8  # the state occurred earlier in the episode
    FLAG_BITS = 4  # the higher bits of a TRUNCATED step hold the index of the final state

cdef enum:
    TERMINATED = -1  # the next state of a step that terminates

cdef enum:
    EPISODES_AHEAD = 6  # prefetch distance of a loop that skips parts of episodes
    STEPS_AHEAD = 16  # prefetch distance into a value table that exceeds the CPU cache
    STEPS_WORTH_SKIPPING = 4  # mean episode length above which skipping zero weights is faster

cdef struct Step:
    double reward
    int32_t pair
    uint32_t flags

cdef struct ProbabilityView:  # the probabilities of the actions taken
    const double* values
    bint by_step  # `values` is in batch order; otherwise it is indexed by Step.pair

cdef struct MaskView:  # the legal actions at each step
    const uint8_t* table  # [mask, column]; NULL if every action is legal
    Py_ssize_t column_count
    const int32_t* indices  # rows of `table`
    bint by_step  # `indices` is in batch order; otherwise it is indexed by Step.pair
    const int32_t* column_of  # by action code of the value table; -1 if never legal

cdef struct ActionMask:  # one row of a MaskView
    const uint8_t* flags
    const int32_t* column_of

cdef struct StepBatch:
    const Step* steps
    Py_ssize_t size
    bint has_zero_target_probability  # enables skipping the steps whose weight is 0
    bint repeats  # False if no step has PAIR_REPEAT or STATE_REPEAT
    bint has_truncation  # False if no step has TRUNCATED
    const int64_t* ends  # NULL, or each episode's end offset, then EPISODES_AHEAD copies of `size`
    ProbabilityView behaviour
    ProbabilityView target
    const int32_t* cell_of  # Step.pair -> cell of the value table; NULL for the identity
    const int32_t* row_of  # state index -> row of the value table; NULL for the identity
    MaskView masks

cdef struct VisitEpochs:
    int64_t* seen  # by pair or state: the value of `episode` at its last occurrence
    int64_t episode
    bint is_large  # whether `seen` exceeds the CPU cache


cdef inline StepBatch make_step_batch(const Step* steps, Py_ssize_t size) noexcept nogil:
    cdef ProbabilityView unknown = ProbabilityView(NULL, False)
    cdef MaskView unmasked = MaskView(NULL, 0, NULL, False, NULL)
    return StepBatch(steps, size, False, False, False, NULL, unknown, unknown, NULL, NULL, unmasked)


cdef inline Py_ssize_t map_index(const int32_t* mapping, Py_ssize_t index) noexcept nogil:
    return mapping[index] if mapping else index


cdef inline double get_probability(
    ProbabilityView probabilities, Py_ssize_t t, Py_ssize_t pair
) noexcept nogil:
    return probabilities.values[t if probabilities.by_step else pair]


cdef inline ActionMask get_step_mask(const StepBatch* batch, Py_ssize_t t) noexcept nogil:
    cdef const MaskView* masks = &batch.masks
    if masks.table == NULL:
        return ActionMask(NULL, NULL)
    cdef Py_ssize_t row = masks.indices[t if masks.by_step else batch.steps[t].pair]
    return ActionMask(masks.table + row * masks.column_count, masks.column_of)


cdef inline bint is_legal_action(ActionMask mask, Py_ssize_t action_code) noexcept nogil:
    """Return whether `mask` allows the action with this code in the value table."""
    if mask.flags == NULL:
        return True
    return mask.column_of[action_code] >= 0 and mask.flags[mask.column_of[action_code]]


cdef inline Py_ssize_t find_episode_end(
    const Step* steps, Py_ssize_t size, Py_ssize_t t
) noexcept nogil:
    """Return the end offset of the episode that contains step `t`."""
    t += 1
    while t < size and not steps[t].flags & EPISODE_END:
        t += 1
    return t


cdef inline Py_ssize_t skip_to_end(
    const StepBatch* batch, Py_ssize_t* episode, Py_ssize_t t
) noexcept nogil:
    """Like `find_episode_end`, but use `batch.ends` if set. `episode` is a cursor into it."""
    if not batch.ends:
        return find_episode_end(batch.steps, batch.size, t)
    while batch.ends[episode[0]] <= t:
        episode[0] += 1
    cdef Py_ssize_t ahead = batch.ends[episode[0] + EPISODES_AHEAD]
    prefetch(batch.steps + ahead)
    prefetch(batch.behaviour.values + ahead * batch.behaviour.by_step)
    return batch.ends[episode[0]]


cdef inline void mark_repeats(
    Step* steps, Py_ssize_t size, const int32_t* key_of, uint32_t flag, VisitEpochs* visit_epochs
) noexcept nogil:
    """Set `flag` on each step whose key, `key_of[pair]`, occurred earlier in its episode."""
    cdef int64_t* seen = visit_epochs.seen
    cdef int64_t episode = visit_epochs.episode + 1
    cdef Py_ssize_t t, key
    cdef uint32_t flags
    for t in reversed(range(size)):
        key, flags = map_index(key_of, steps[t].pair), steps[t].flags
        if visit_epochs.is_large and t >= STEPS_AHEAD:
            prefetch(&seen[map_index(key_of, steps[t - STEPS_AHEAD].pair)])
        steps[t].flags = flags | flag * (seen[key] == episode)
        seen[key] = episode
        episode += flags & EPISODE_END
    visit_epochs.episode = episode
