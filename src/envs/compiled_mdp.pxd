cdef enum:
    START = 0  # the node before each episode; the node of a state is its index plus 1

cdef struct StartDistribution:
    const AliasEntry* entries  # of nodes
    uint32_t width
    const double* probabilities  # by state

# A state here is the environment's own. The agent sees observation_of[state], a state of `space`.
cdef struct SamplingTable:
    Py_ssize_t action_count
    const int32_t* observation_of  # NULL for the identity
    const uint32_t* offsets  # of each row of outcomes, by state * action_count + action
    const AliasEntry* entries  # by outcome
    const double* probabilities  # by outcome
    const Step* outcomes  # the flags hold the next node, and EPISODE_END if that is START


cdef inline uint32_t sample_start(const StartDistribution* starts, uint32_t word) noexcept nogil:
    """Return a node."""
    return sample_alias(starts.entries, 0, starts.width, word)


cdef inline uint32_t sample_outcome(
    const SamplingTable* table, Py_ssize_t state, Py_ssize_t action, uint32_t word
) noexcept nogil:
    """Return an index into `table.outcomes`."""
    cdef Py_ssize_t row = state * table.action_count + action
    cdef uint32_t first = table.offsets[row]
    return sample_alias(table.entries, first, table.offsets[row + 1] - first, word)


@cython.final
cdef class CompiledMDP(TransitionSource):
    cdef Py_ssize_t state_count, outcome_count
    cdef Py_ssize_t max_state_outcomes  # over all the actions of one state
    cdef SamplingTable table
    cdef StartDistribution starts[2]  # ordinary and exploring
    cdef const uint8_t* reachable  # by observation
    cdef list buffers
