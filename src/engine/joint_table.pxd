cdef struct AliasRow:
    uint32_t first
    uint32_t width

cdef struct JointView:
    AliasRow* rows  # by node
    AliasEntry* entries


cdef inline uint32_t sample_joint(
    const JointView* view, uint32_t node, uint32_t word
) noexcept nogil:
    """Sample an action and its outcome from one word, and return the outcome's index."""
    cdef AliasRow row = view.rows[node]
    return sample_alias(view.entries, row.first, row.width, word)


cdef Py_ssize_t list_outcomes(
    ActionSampler sampler, CompiledMDP mdp, Py_ssize_t node, WeightedOutcome* row
) noexcept nogil


@cython.final
cdef class JointTable:
    cdef ActionSampler sampler
    cdef CompiledMDP mdp
    cdef JointView view
    cdef bint has_states, has_start  # whether those rows are up to date
    cdef Py_ssize_t revision, start_revision  # of the sampler, when they were built
    cdef double steps_since_build
    cdef Buffer row_buffer, entry_buffer, scratch_buffer

    cdef int prepare_tables(self, double episodes, double steps) except -1 nogil
