"""An alias table over the actions and outcomes of each state together.

It samples a step faster than the action lists do, but must be rebuilt when the policy changes, so
it is built only when enough steps follow to amortise that. The row of START samples a start state
and its first step.
"""

cdef enum:  # the work that amortises building one entry
    STEPS_PER_ENTRY = 8
    EPISODES_PER_START_ENTRY = 16


cdef Py_ssize_t list_outcomes(
    ActionSampler sampler, CompiledMDP mdp, Py_ssize_t node, WeightedOutcome* row
) noexcept nogil:
    """Write the outcomes that can follow `node`, with their probabilities. Return their count."""
    cdef const SamplingTable* table = &mdp.table
    cdef bint explores = node == START and sampler.exploring_starts
    cdef Py_ssize_t state, k, width = 0, stride = table.action_count
    cdef double arrival, epsilon = 1 if explores else sampler.epsilon
    for state in range(max(node - 1, 0), node or mdp.state_count):
        arrival = mdp.starts[explores].probabilities[state] if node == START else 1
        for k in range(
            table.offsets[state * stride], table.offsets[(state + (arrival > 0)) * stride]
        ):
            row[width] = WeightedOutcome(arrival * table.probabilities[k], k)
            row[width].weight *= sampler.get_probability(table.outcomes[k].pair, epsilon)
            width += row[width].weight > 0
    return width


@cython.final
cdef class JointTable:
    def __cinit__(self, ActionSampler sampler not None):
        self.sampler, self.mdp = sampler, <CompiledMDP?>sampler.source
        self.row_buffer, self.entry_buffer, self.scratch_buffer = Buffer(), Buffer(), Buffer()

    cdef int prepare_tables(self, double episodes, double steps) except -1 nogil:
        """Set `has_states` and `has_start` for this much sampling under the current policy."""
        cdef Py_ssize_t revision = self.sampler.revision, state_count = self.mdp.state_count
        cdef bint explores = self.sampler.exploring_starts
        cdef double stale_entries = self.mdp.outcome_count
        cdef double start_entries = stale_entries * self.mdp.starts[explores].width / state_count
        if self.sampler.global_revision <= self.revision:
            stale_entries *= min(1.0, (revision - self.revision) / <double>state_count)
        if explores and not self.start_revision:
            stale_entries += start_entries
        if self.revision != revision and (self.sampler.fixed or steps >= state_count / 4):
            # Past steps count too, or rows could become stale faster than rounds become long.
            self.steps_since_build += steps
            if self.sampler.fixed or self.steps_since_build >= STEPS_PER_ENTRY * stale_entries:
                build_state_rows(self)
        self.has_states = self.revision == revision
        if explores and self.start_revision:  # an exploring start does not depend on the policy
            self.start_revision = revision
        if self.has_states and self.start_revision != revision:
            if explores or episodes >= EPISODES_PER_START_ENTRY * start_entries:
                build_row(self, START)
                self.start_revision = revision
        self.has_start = self.has_states and self.start_revision == revision
        return 0


cdef int build_state_rows(JointTable self) except -1 nogil:
    cdef Py_ssize_t state
    self.view.rows = <AliasRow*>self.row_buffer.reserve(
        (self.mdp.state_count + 1) * sizeof(AliasRow)
    )
    for state in range(self.mdp.state_count):
        if self.sampler.has_changed(map_index(self.mdp.table.observation_of, state), self.revision):
            build_row(self, state + 1)
    self.revision, self.steps_since_build = self.sampler.revision, 0
    return 0


cdef int build_row(JointTable self, Py_ssize_t node) except -1 nogil:
    """A state's entries have the offset of its outcomes, and those of START follow them all."""
    cdef Py_ssize_t outcome_count = self.mdp.outcome_count
    cdef Py_ssize_t capacity = outcome_count if node == START else self.mdp.max_state_outcomes
    cdef WeightedOutcome* row = <WeightedOutcome*>self.scratch_buffer.reserve(
        capacity * sizeof(WeightedOutcome)
    )
    cdef Py_ssize_t width = list_outcomes(self.sampler, self.mdp, node, row), first = outcome_count
    if node != START:
        first = self.mdp.table.offsets[(node - 1) * self.mdp.table.action_count]
    self.view.entries = <AliasEntry*>self.entry_buffer.reserve(
        (max(outcome_count, first + width) + 1) * sizeof(AliasEntry)
    )
    self.view.rows[node] = AliasRow(first, width)
    build_alias_entries(&self.view.entries[first], row, width)
    return 0
