"""Sampling episodes from a PackedTable in lockstep lanes, and counting their returns.

Records are stored [row, lane]. Each stage is a loop over the lanes of one row: the arithmetic
stages vectorise, and the stages that index memory do nothing else.
"""

cdef enum:
    LANES = 32  # gcc unrolls a loop of 16 or fewer instead of vectorising it
    OPENING_ROWS = 1024  # a chunk's episodes begin in these rows, and end within max_steps more

# Counts are [distance from the episode's end, final reward index, column]. A column is a pair, or
# for a step that is not counted, the number of pairs plus the lane, so that lanes never collide.
cdef struct CountLayout:
    int32_t pair_count
    int32_t column_count
    int32_t max_distance  # greater distances are counted at this one
    bint first_visit

cdef extern from *:
    """MCX_VARIANTS(mcx_sample_strip) MCX_VARIANTS(mcx_count_rows)"""
    const Variant sample_strip_variants "mcx_sample_strip_variants"[3]
    const Variant count_rows_variants "mcx_count_rows_variants"[3]

cdef enum:
    STRIP_ROWS = 32  # between refills of random words
    STRIP_WORDS = LANES * STRIP_ROWS >> 1
    MIN_STRIP_ROWS = 4

cdef union RandomWords:
    uint64_t whole[STRIP_WORDS]
    uint32_t halves[LANES * STRIP_ROWS]

cdef struct LaneState:
    uint32_t nodes[LANES]
    int32_t quotas[LANES]  # the episodes that each lane may still begin
    uint32_t lengths[LANES]  # the rows of each lane's latest episode
    uint32_t longest[LANES]

cdef struct Strip:
    LaneState lanes
    RandomWords words
    Py_ssize_t row_count
    uint32_t* records
    const AliasEntry* entries
    int width_bits
    PackedRow start
    uint32_t* last_visits  # row numbers, [pair, lane]; NULL unless repeats are skipped
    uint32_t row_number

cdef struct Chunk:
    const uint32_t* records
    Py_ssize_t row_count
    uint32_t* counts
    CountLayout layout
    int32_t reward_count


@cython.final
@cython.internal
cdef class CountingLanes:
    cdef PackedTable table
    cdef CountLayout layout
    cdef Py_ssize_t max_steps
    cdef GeneratorState generator
    cdef uint32_t row_number  # increases through all chunks
    cdef Py_ssize_t distance_count  # that `counts` may be nonzero for
    cdef uint32_t* counts
    cdef Buffer count_buffer, visit_buffer, step_buffer

    cdef int start(self, PackedTable table, Py_ssize_t max_steps, const uint64_t* seed) except -1:
        self.table, self.max_steps, self.row_number = table, max_steps, max_steps + 1
        self.count_buffer, self.visit_buffer, self.step_buffer = Buffer(), Buffer(), Buffer()
        seed_stream(&self.generator, seed)
        return 0

    cdef Py_ssize_t count_chunk(
        self, Py_ssize_t* quota, uint32_t* records, EpisodeSlice* truncated
    ) except -1 nogil:
        """Sample and count some whole episodes, subtract them from `quota`, and return the rows.

        Truncated episodes are returned as steps instead. `records` is scratch memory for
        OPENING_ROWS + max_steps + 1 rows.
        """
        cdef Strip strip
        cdef Py_ssize_t lane, opening, row_count = 0, exported = 0, oldest = 0, longest = 1
        cdef Py_ssize_t max_rows = self.max_steps + (
            self.table.start.first == self.table.state_start.first
        )
        strip.entries, strip.width_bits = self.table.entries, self.table.width_bits
        strip.start, strip.last_visits = self.table.start, NULL
        if self.layout.first_visit:
            strip.last_visits = <uint32_t*>self.visit_buffer.reserve(
                (self.layout.pair_count + 1) * LANES * sizeof(uint32_t)
            )
        for lane in range(LANES):
            strip.lanes.nodes[lane] = strip.lanes.lengths[lane] = strip.lanes.longest[lane] = 0
        while oldest or (quota[0] and row_count < OPENING_ROWS):
            opening = min(
                quota[0], <Py_ssize_t>LANES * STRIP_ROWS
            ) if row_count < OPENING_ROWS else 0
            strip.row_count = min(
                max(opening // LANES, <Py_ssize_t>MIN_STRIP_ROWS), max_rows - oldest
            )
            if opening:
                strip.row_count = min(strip.row_count, OPENING_ROWS - row_count)
            for lane in range(LANES):
                strip.lanes.quotas[lane] = (opening + lane) // LANES
            strip.records, strip.row_number = records + row_count * LANES, self.row_number
            fill_words(&self.generator, strip.words.whole, strip.row_count * LANES // 2)
            sample_strip_variants[chosen_variant](&strip)
            row_count, self.row_number, oldest = row_count + strip.row_count, strip.row_number, 0
            quota[0] -= opening
            for lane in range(LANES):
                quota[0] += strip.lanes.quotas[lane]
                strip.lanes.lengths[lane] *= strip.lanes.nodes[lane] != 0
                if strip.lanes.lengths[lane] == max_rows:
                    export_episode(
                        self, records + (row_count - 1) * LANES + lane, max_rows, exported
                    )
                    exported += self.max_steps
                    strip.lanes.nodes[lane] = strip.lanes.lengths[lane] = 0
                oldest = max(oldest, <Py_ssize_t>strip.lanes.lengths[lane])

        for lane in range(LANES):
            longest = max(longest, <Py_ssize_t>strip.lanes.longest[lane])
        self.distance_count = max(self.distance_count, min(longest, self.layout.max_distance + 1))
        self.counts = <uint32_t*>self.count_buffer.reserve(
            self.distance_count * self.table.reward_count * self.layout.column_count
            * sizeof(uint32_t)
        )
        cdef Chunk chunk = Chunk(
            records, row_count, self.counts, self.layout, self.table.reward_count
        )
        count_rows_variants[chosen_variant](&chunk)
        truncated[0] = compute_totals(<Step*>self.step_buffer.data, exported)
        return row_count


cdef int export_episode(
    CountingLanes self, uint32_t* last, Py_ssize_t row_count, Py_ssize_t offset
) except -1 nogil:
    """Move the truncated episode whose last record is `last` to step_buffer[offset]."""
    cdef Step* steps = <Step*>self.step_buffer.reserve((offset + row_count) * sizeof(Step)) + offset
    cdef Py_ssize_t state = (last[0] >> NODE_SHIFT) - 1
    cdef uint32_t final = map_index(self.table.mdp.table.observation_of, state)
    cdef Py_ssize_t t
    for t in range(row_count):
        steps[t] = Step(self.table.step_reward, last[-t * LANES] & PAIR_MASK, 0)
        last[-t * LANES] = IDLE_RECORD
    steps[0].flags = EPISODE_END | TRUNCATED | final << FLAG_BITS
    return 0


cdef void sample_strip "mcx_sample_strip"(void* argument) noexcept nogil:
    if (<Strip*>argument).last_visits:
        sample_rows(<Strip*>argument, True)
    else:
        sample_rows(<Strip*>argument, False)


cdef inline void sample_rows(Strip* strip, bint skips_repeats) noexcept nogil:
    # Local arrays cannot alias the table or the records, which lets the compiler vectorise.
    cdef LaneState lanes = strip.lanes
    cdef uint32_t[LANES] words, indices, row, visits
    cdef const AliasEntry* entries = strip.entries
    cdef uint32_t* last_visits = strip.last_visits
    cdef uint32_t* records = strip.records
    cdef PackedRow start = strip.start
    cdef uint32_t width_bits = strip.width_bits, row_number = strip.row_number
    cdef uint32_t index, start_index, begins, continues  # the last two are all ones or all zeros
    cdef Py_ssize_t k, lane
    for k in range(strip.row_count):
        for lane in range(LANES):
            words[lane] = strip.words.halves[k * LANES + lane]
            continues = -<uint32_t>(lanes.nodes[lane] != 0)
            begins = -<uint32_t>(lanes.quotas[lane] > 0) & ~continues
            lanes.quotas[lane] += <int32_t>begins
            lanes.lengths[lane] = (lanes.lengths[lane] & continues) + <uint32_t>1
            lanes.longest[lane] = max(lanes.longest[lane], lanes.lengths[lane])
            index = (lanes.nodes[lane] << width_bits) + (words[lane] >> (32 - width_bits))
            start_index = start.first + (words[lane] >> start.shift)
            indices[lane] = <uint32_t>sizeof(AliasEntry) * (start_index & begins | index & ~begins)
        for lane in range(LANES):
            row[lane] = choose_record(
                <const AliasEntry*>(<const char*>entries + indices[lane]), words[lane]
            )
        if skips_repeats:
            row_number += 1
            for lane in range(LANES):
                indices[lane] = (row[lane] & PAIR_MASK) * LANES + <uint32_t>lane
            for lane in range(LANES):
                visits[lane], last_visits[indices[lane]] = last_visits[indices[lane]], row_number
            for lane in range(LANES):
                row[lane] |= SKIPPED & -<uint32_t>(row_number - visits[lane] < lanes.lengths[lane])
        for lane in range(LANES):
            lanes.nodes[lane] = row[lane] >> NODE_SHIFT
            records[k * LANES + lane] = row[lane]
    strip.lanes, strip.row_number = lanes, row_number


cdef inline uint32_t choose_record(const AliasEntry* entry, uint32_t word) noexcept nogil:
    return entry.choice[word >= entry.threshold]


cdef void count_rows "mcx_count_rows"(void* argument) noexcept nogil:
    """The backward pass. A lane's offset selects the distance and final reward of its episode."""
    cdef Chunk chunk = (<Chunk*>argument)[0]
    cdef int32_t[LANES] offsets, indices, spare_columns
    cdef uint32_t[LANES] zero_weight  # nonzero once a later action of the episode was OFF_TARGET
    cdef int32_t stride = chunk.reward_count * chunk.layout.column_count
    cdef int32_t max_offset = chunk.layout.max_distance * stride
    cdef int32_t record, is_last, is_skipped, final_offset  # the flags are all ones or all zeros
    cdef Py_ssize_t k, lane
    for lane in range(LANES):
        offsets[lane], zero_weight[lane] = 0, 0
        spare_columns[lane] = chunk.layout.pair_count + lane
    for k in reversed(range(chunk.row_count)):
        for lane in range(LANES):
            record = chunk.records[k * LANES + lane]
            is_last = -<int32_t>(<uint32_t>record >> NODE_SHIFT == 0)
            final_offset = (record >> REWARD_SHIFT & REWARD_MASK) * chunk.layout.column_count
            offsets[lane] += stride & -<int32_t>(offsets[lane] < max_offset)
            offsets[lane] = final_offset & is_last | offsets[lane] & ~is_last
            zero_weight[lane] &= ~is_last
            is_skipped = -<int32_t>((record & SKIPPED | zero_weight[lane]) != 0)
            zero_weight[lane] |= record & OFF_TARGET
            indices[lane] = offsets[lane] + (
                spare_columns[lane] & is_skipped | record & PAIR_MASK & ~is_skipped
            )
        for lane in range(LANES):
            chunk.counts[<uint32_t>indices[lane]] += 1
