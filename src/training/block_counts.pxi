"""The transition counts of one block, which a thread accumulates without the value table."""

cdef struct BlockEntry:
    uint64_t key  # (pair + 1) * 2 ** 32 + next state + 1; 0 in an empty slot
    double count
    double shift  # the first reward; sums of deviations from it keep their precision
    double deviations
    double squares

cdef enum:
    SLOTS_PER_ENTRY = 3  # at least; each collision costs a mispredicted branch


@cython.final
@cython.internal
cdef class BlockCounts:
    """A hash table by pair and next state."""

    cdef Buffer entry_buffer, spare_buffer, start_buffer
    cdef BlockEntry* entries
    cdef Py_ssize_t entry_count, state_count
    cdef int bits

    def __cinit__(self):
        self.entry_buffer, self.spare_buffer, self.start_buffer = Buffer(), Buffer(), Buffer()
        self.bits = 8
        self.entries = <BlockEntry*>self.entry_buffer.reserve(sizeof(BlockEntry) << self.bits)

    cdef int add_slice(self, EpisodeSlice played, StateActionSpace space) except -1 nogil:
        self.state_count = space.state_count
        # Indexed by state + 1, like `following`.
        cdef int64_t* starts = <int64_t*>self.start_buffer.reserve(
            (self.state_count + 1) * sizeof(int64_t)
        )
        cdef const int32_t* state_of = space.state_of
        cdef BlockEntry* entry
        cdef Step step
        cdef uint64_t key, is_end, following = 0
        cdef Py_ssize_t t
        cdef double deviation
        for t in range(played.totals.steps):
            step = played.steps[t]
            is_end = step.flags & EPISODE_END
            starts[following] += is_end
            following &= is_end - 1
            if unlikely(step.flags & TRUNCATED):
                following = (step.flags >> FLAG_BITS) + 1
            key = <uint64_t>(step.pair + 1) << 32 | following
            entry = find_entry(self.entries, self.bits, key)
            if unlikely(entry.key == 0):
                entry = insert_entry(self, key, step.reward)
            deviation = step.reward - entry.shift
            entry.count += 1
            entry.deviations += deviation
            entry.squares += deviation * deviation
            following = state_of[step.pair] + 1
        starts[following] += 1
        return 0

    cdef int move_to(self, TransitionCounts counts, SpaceMapping mapping) except -1 nogil:
        """Add these counts to `counts`, and clear them."""
        cdef int64_t* starts = <int64_t*>self.start_buffer.data
        cdef BlockEntry* entry
        cdef Py_ssize_t index, state
        cdef double mean
        for state in range(self.state_count):
            if starts[state + 1]:
                counts.add(START_PAIR, map_index(mapping.row_of, state), starts[state + 1], 0, 0)
                starts[state + 1] = 0
        for index in range(<Py_ssize_t>1 << self.bits):
            entry = &self.entries[index]
            if entry.count == 0:
                continue
            state, mean = <Py_ssize_t><uint32_t>entry.key - 1, entry.deviations / entry.count
            counts.add(
                map_index(mapping.cell_of, (entry.key >> 32) - 1),
                TERMINATED if state == TERMINATED else map_index(mapping.row_of, state),
                entry.count,
                entry.shift + mean,
                max(0.0, entry.squares - entry.deviations * mean),
            )
            entry[0] = BlockEntry(0, 0, 0, 0, 0)
        self.entry_count = 0
        return 0


cdef inline BlockEntry* find_entry(BlockEntry* entries, int bits, uint64_t key) noexcept nogil:
    """Return the entry with this key, or the empty slot for it."""
    cdef uint64_t index = hash_key(key, bits)
    while unlikely(entries[index].key != key and entries[index].key != 0):
        index = (index + 1) & ((<uint64_t>1 << bits) - 1)
    return &entries[index]


cdef BlockEntry* insert_entry(BlockCounts self, uint64_t key, double reward) except NULL nogil:
    cdef Py_ssize_t index, size = sizeof(BlockEntry) << self.bits
    cdef BlockEntry* old
    self.entry_count += 1
    if SLOTS_PER_ENTRY * self.entry_count > <Py_ssize_t>1 << self.bits:
        old = <BlockEntry*>memcpy(self.spare_buffer.reserve(size), self.entries, size)
        self.entries = <BlockEntry*>memset(self.entry_buffer.reserve(2 * size), 0, 2 * size)
        self.bits += 1
        for index in range(size // sizeof(BlockEntry)):
            if old[index].key:
                find_entry(self.entries, self.bits, old[index].key)[0] = old[index]
    cdef BlockEntry* entry = find_entry(self.entries, self.bits, key)
    entry.key, entry.shift = key, reward
    return entry
