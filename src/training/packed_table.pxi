"""A joint alias table that stores whole steps, so that sampling one takes a single lookup.

A table can be packed if it is small, and if all its non-terminal steps have one reward.
"""

cdef enum:
    # A step as a 32-bit record. From the lowest bit: pair, reward index, two flags, next node.
    PAIR_MASK = (1 << 12) - 1
    REWARD_SHIFT = 12
    REWARD_MASK = (1 << 5) - 1
    SKIPPED = 1 << 17  # the step's return is not counted
    OFF_TARGET = 1 << 18  # the target never takes this action
    NODE_SHIFT = 20
    IDLE_RECORD = SKIPPED  # reward index 0 is reserved for a lane that has no episode

cdef struct PackedRow:  # a word selects entries[first + (word >> shift)]
    uint32_t first
    uint32_t shift

cdef enum:
    MAX_ENTRIES = 1 << 16  # beyond this, the table does not stay in the cache
    # The work that amortises building one entry.
    STEPS_PER_PACKED_ENTRY = 3
    EPISODES_PER_PACKED_START_ENTRY = 8


@cython.final
@cython.internal
cdef class PackedTable:
    cdef ActionSampler sampler
    cdef CompiledMDP mdp
    cdef bint is_packable
    cdef double step_reward  # of every outcome that does not terminate
    cdef double rewards[REWARD_MASK + 1]
    cdef Py_ssize_t reward_count

    # A node's row has 2 ** width_bits entries, whose choices are records. Row 0 gives IDLE_RECORD.
    cdef AliasEntry* entries
    cdef int width_bits
    cdef PackedRow start  # one of the next two
    cdef PackedRow joint_start  # samples the first step
    cdef PackedRow state_start  # samples a SKIPPED record that leads to the start state

    cdef uint32_t* records  # by outcome
    cdef uint8_t* off_target  # by pair, as in the records
    cdef uint8_t* is_stale  # by observation
    cdef Py_ssize_t revision, start_revision
    cdef double steps_since_build
    cdef Buffer entry_buffer, record_buffer, flag_buffer, scratch_buffer

    def __cinit__(self, ActionSampler sampler not None):
        self.sampler, self.mdp = sampler, <CompiledMDP?>sampler.source
        self.width_bits = count_index_bits(self.mdp.max_state_outcomes)
        cdef Py_ssize_t pair_count = sampler.state_count * sampler.table.action_count
        self.is_packable = (
            pair_count <= PAIR_MASK
            and self.mdp.state_count < 1 << (32 - NODE_SHIFT)
            and self.mdp.state_count << self.width_bits <= MAX_ENTRIES
            and pack_records(self)
        )
        if self.is_packable:
            self.flag_buffer = Buffer()
            self.off_target = <uint8_t*>self.flag_buffer.reserve(2 * pair_count)
            self.is_stale = self.off_target + pair_count
            create_entries(self)

    cdef bint prepare_tables(
        self, const double* target, double episodes, double steps
    ) noexcept nogil:
        """Update the rows if this much sampling amortises that, and return whether it did.

        `target` holds probabilities by pair, or is NULL.
        """
        cdef Py_ssize_t state, pair, stale_count = 0, revision = self.sampler.revision
        cdef const int32_t* observation_of = self.mdp.table.observation_of
        for pair in range(self.sampler.state_count * self.mdp.table.action_count if target else 0):
            if self.off_target[pair] != (target[pair] == 0):
                self.off_target[pair] = target[pair] == 0
                self.is_stale[self.sampler.space.state_of[pair]] = True
        for state in range(self.sampler.state_count):
            self.is_stale[state] |= self.sampler.has_changed(state, self.revision)
            stale_count += self.is_stale[state]
        self.revision = revision
        self.steps_since_build += steps
        if self.steps_since_build < STEPS_PER_PACKED_ENTRY * (stale_count << self.width_bits):
            return False
        for state in range(self.mdp.state_count if stale_count else 0):
            if self.is_stale[map_index(observation_of, state)]:
                build_row(self, state + 1, get_state_row(self, state + 1))
        for state in range(self.sampler.state_count):
            self.is_stale[state] = False
        self.steps_since_build = 0

        if self.sampler.exploring_starts and self.start_revision:
            self.start_revision = revision  # an exploring start does not depend on the policy
        if self.start_revision != revision and (
            self.sampler.exploring_starts
            or self.sampler.fixed
            or episodes >= EPISODES_PER_PACKED_START_ENTRY << (32 - self.joint_start.shift)
        ):
            build_row(self, START, self.joint_start)
            self.start_revision = revision
        self.start = self.joint_start if self.start_revision == revision else self.state_start
        return True


cdef int count_index_bits(Py_ssize_t count) noexcept:
    cdef int bits = 1
    while <Py_ssize_t>1 << bits < count:
        bits += 1
    return bits


cdef inline PackedRow get_state_row(PackedTable self, Py_ssize_t node) noexcept nogil:
    return PackedRow(node << self.width_bits, 32 - self.width_bits)


cdef bint pack_records(PackedTable self) except -1:
    """Return False if the rewards do not fit a record."""
    cdef Py_ssize_t k, index
    cdef Step outcome
    cdef bint has_step_reward = False
    self.record_buffer, self.reward_count = Buffer(), 1
    self.records = <uint32_t*>self.record_buffer.reserve(self.mdp.outcome_count * sizeof(uint32_t))
    for k in range(self.mdp.outcome_count):
        outcome = self.mdp.table.outcomes[k]
        self.records[k] = outcome.pair | (outcome.flags >> FLAG_BITS) << NODE_SHIFT
        if outcome.flags & EPISODE_END:
            index = 1
            while index < self.reward_count and self.rewards[index] != outcome.reward:
                index += 1
            if index > REWARD_MASK:
                return False
            self.rewards[index] = outcome.reward
            self.reward_count = max(self.reward_count, index + 1)
            self.records[k] |= index << REWARD_SHIFT
        elif has_step_reward and outcome.reward != self.step_reward:
            return False
        else:
            self.step_reward, has_step_reward = outcome.reward, True
    return True


cdef int create_entries(PackedTable self) except -1:
    """Allocate every row, and build those that do not depend on the policy."""
    cdef const double* starts = self.mdp.starts[self.sampler.exploring_starts].probabilities
    cdef const uint32_t* offsets = self.mdp.table.offsets
    cdef Py_ssize_t state, start_count = 0, outcome_count = 0, stride = self.mdp.table.action_count
    for state in range(self.mdp.state_count):
        if starts[state] > 0:
            start_count += 1
            outcome_count += offsets[(state + 1) * stride] - offsets[state * stride]
    cdef int state_bits = count_index_bits(start_count), joint_bits = count_index_bits(
        outcome_count
    )
    self.state_start = PackedRow((self.mdp.state_count + 1) << self.width_bits, 32 - state_bits)
    self.joint_start = PackedRow(self.state_start.first + (1 << state_bits), 32 - joint_bits)
    self.entry_buffer, self.scratch_buffer = Buffer(), Buffer()
    self.entries = <AliasEntry*>self.entry_buffer.reserve(
        (self.joint_start.first + (1 << joint_bits)) * sizeof(AliasEntry)
    )
    cdef WeightedOutcome* row = <WeightedOutcome*>self.scratch_buffer.reserve(
        sizeof(WeightedOutcome) << max(joint_bits, self.width_bits)
    )
    row[0] = WeightedOutcome(1, IDLE_RECORD)
    build_entries(self, get_state_row(self, 0), 1)
    cdef uint32_t no_pair = self.sampler.state_count * stride
    start_count = 0
    for state in range(self.mdp.state_count):
        if starts[state] > 0:
            row[start_count] = WeightedOutcome(
                starts[state], no_pair | SKIPPED | <uint32_t>(state + 1) << NODE_SHIFT
            )
            start_count += 1
    build_entries(self, self.state_start, start_count)
    return 0


cdef void build_row(PackedTable self, Py_ssize_t node, PackedRow destination) noexcept nogil:
    cdef WeightedOutcome* row = <WeightedOutcome*>self.scratch_buffer.data
    cdef Py_ssize_t k, count = list_outcomes(self.sampler, self.mdp, node, row)
    cdef uint32_t record
    for k in range(count):
        record = self.records[row[k].outcome]
        row[k].outcome = record | OFF_TARGET * self.off_target[record & PAIR_MASK]
    if count == 0:  # a fixed strategy may leave out the states that it never reaches
        row[0], count = WeightedOutcome(1, IDLE_RECORD), 1
    build_entries(self, destination, count)


cdef void build_entries(PackedTable self, PackedRow destination, Py_ssize_t count) noexcept nogil:
    """Build a row from the first `count` items of the scratch buffer, padded to its width."""
    cdef WeightedOutcome* row = <WeightedOutcome*>self.scratch_buffer.data
    cdef AliasEntry* entries = &self.entries[destination.first]
    cdef Py_ssize_t k, width = <Py_ssize_t>1 << (32 - destination.shift)
    for k in range(count, width):
        row[k] = WeightedOutcome(0, row[0].outcome)
    build_alias_entries(entries, row, width)
    for k in range(width):  # scale each threshold to its entry's range of whole words
        entries[k].threshold = ((<uint64_t>k << 32) + entries[k].threshold) >> (
            32 - destination.shift
        )
