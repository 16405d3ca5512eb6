"""Sampling episodes from a table.

Lanes advance in lockstep, so that the processor overlaps their loads, and a lane whose episode ends
restarts without a branch. Every episode that begins in a lane's opening rows is sampled to its end,
because keeping only those that finish in time would favour short ones. Taken lane by lane the
episodes are independent, so any prefix of them is an unbiased sample.
"""

cdef enum:
    LANES = 16
    STRIP_ROWS = 32  # between refills of random words
    MAX_ROWS = 1024
    LANE_STRIDE = MAX_ROWS + 4  # keeps the lanes in different cache sets
    MIN_LANE_EPISODES = 12
    MIN_BLOCK_STEPS = 65536

cdef union RandomWords:
    uint64_t whole[LANES * STRIP_ROWS]
    uint32_t halves[2 * LANES * STRIP_ROWS]


@cython.final
@cython.internal
cdef class TableRollout(Rollout):
    """In `scratch`, the lanes follow `max_steps` spare steps, and each is written downward."""

    cdef JointTable joint
    cdef SamplingTable table
    cdef StartDistribution starts
    cdef GeneratorState generator

    cdef Py_ssize_t rows  # sampled by every lane
    cdef Py_ssize_t opening_rows
    cdef Py_ssize_t lanes_left  # to be finished and returned
    cdef uint32_t nodes[LANES]
    cdef uint32_t start_nodes[LANES * STRIP_ROWS]
    cdef Py_ssize_t starts_used

    cdef int start(self, const uint64_t* seed, Rollout first) except -1:
        cdef CompiledMDP mdp = <CompiledMDP?>self.sampler.source
        self.joint = JointTable(self.sampler) if first is self else (<TableRollout?>first).joint
        self.table, self.starts = mdp.table, mdp.starts[self.sampler.exploring_starts]
        self.starts_used, self.min_block_steps = LANES * STRIP_ROWS, MIN_BLOCK_STEPS
        self.scratch_size = self.max_steps + LANES * LANE_STRIDE
        seed_stream(&self.generator, seed)
        return 0

    cdef int prepare_tables(self, double episodes, double steps) except -1 nogil:
        return self.joint.prepare_tables(episodes, steps)

    cdef int sample_slice(
        self, Py_ssize_t quota, double mean_length, EpisodeSlice* episode_slice
    ) except -1 nogil:
        cdef Step* top = get_lane_top(self, LANES - 1)
        cdef Step* bottom = top
        if quota >= MIN_LANE_EPISODES and not self.lanes_left:
            sample_lanes(self, quota, mean_length)
        if self.lanes_left:
            top = get_lane_top(self, LANES - self.lanes_left)
            bottom = finish_lane(self, LANES - self.lanes_left)
            self.lanes_left -= 1
        else:
            for _ in range(quota):
                bottom = finish_episode(self, bottom, START, 0)
                if top - bottom >= MAX_ROWS:
                    break
        episode_slice[0] = compute_totals(bottom, top - bottom)
        return poll_interrupt(&self.poller, top - bottom)

    cdef void end_block(self) noexcept nogil:
        self.lanes_left = 0


cdef inline Step* get_lane_top(TableRollout self, Py_ssize_t lane) noexcept nogil:
    return self.scratch + self.max_steps + (lane + 1) * LANE_STRIDE


cdef inline uint32_t sample_step(
    TableRollout self, uint32_t node, Py_ssize_t length
) noexcept nogil:
    """Return the index of the next outcome."""
    cdef bint explores = node == START and self.sampler.exploring_starts
    cdef const ActionTable* actions = &self.sampler.table
    cdef uint64_t word = draw_word(&self.generator)
    if node == START and not self.joint.has_start:
        node = sample_start(&self.starts, draw_word(&self.generator) >> 32)
    if length >= self.sampler.fallback_after and node != START:
        actions = &self.sampler.fallback.table
    elif self.joint.has_states:
        return sample_joint(&self.joint.view, node, word >> 32)
    cdef Py_ssize_t observation = map_index(self.table.observation_of, node - 1)
    cdef Py_ssize_t action = sample_epsilon_greedy(actions, observation, <uint32_t>word, explores)
    return sample_outcome(&self.table, node - 1, action, word >> 32)


cdef inline void mark_truncated(TableRollout self, Step* step) noexcept nogil:
    cdef uint32_t observation = map_index(self.table.observation_of, (step.flags >> FLAG_BITS) - 1)
    step.flags = EPISODE_END | TRUNCATED | observation << FLAG_BITS


cdef void sample_lanes(TableRollout self, Py_ssize_t quota, double mean_length) noexcept nogil:
    """A step costs less in a lane than alone, so most episodes are given enough rows to end."""
    cdef double closing = min(2 * mean_length, <double>self.max_steps - 1, MAX_ROWS / 2.0)
    cdef double opening = max(1.0, (quota / <double>LANES - 0.5) * mean_length)
    cdef Py_ssize_t rows = <Py_ssize_t>min(opening + closing, <double>MAX_ROWS)
    cdef Py_ssize_t lane, strip, safe_rows = self.max_steps
    self.opening_rows = <Py_ssize_t>min(opening, MAX_ROWS - closing)
    self.rows, self.lanes_left = 0, LANES
    for lane in range(LANES):
        self.nodes[lane] = START
    while self.rows < rows:
        strip = min(rows - self.rows, safe_rows, <Py_ssize_t>STRIP_ROWS)
        if self.joint.has_start:
            sample_rows(self, strip, True, True)
        elif self.joint.has_states:
            sample_rows(self, strip, True, False)
        else:
            sample_rows(self, strip, False, False)
        safe_rows -= strip
        if safe_rows == 0:
            safe_rows = truncate_lanes(self)


cdef void refill_starts(TableRollout self) noexcept nogil:
    cdef RandomWords words
    cdef StartDistribution starts = self.starts
    cdef Py_ssize_t k
    fill_words(&self.generator, words.whole, (self.starts_used + 1) // 2)
    for k in range(self.starts_used):
        self.start_nodes[k] = sample_start(&starts, words.halves[k])


cdef inline void sample_rows(
    TableRollout self, Py_ssize_t rows, bint joint, bint joint_start
) noexcept nogil:
    """Each lookup is made for all lanes before the next, which doubles how many overlap."""
    cdef RandomWords words
    cdef uint32_t[LANES] nodes = self.nodes
    cdef uint32_t[LANES] chosen, restarts
    cdef SamplingTable table = self.table
    cdef ActionTable actions = self.sampler.table
    cdef JointView view = self.joint.view
    cdef bint exploring_starts = self.sampler.exploring_starts
    cdef const uint32_t* start = self.start_nodes
    cdef const uint32_t* word = words.halves
    cdef Step* written = get_lane_top(self, 0) - self.rows
    cdef Py_ssize_t lane
    if not joint_start:
        refill_starts(self)
    fill_words(&self.generator, words.whole, rows * LANES // (2 if joint else 1))
    for _ in range(rows):
        written -= 1
        for lane in range(0 if joint_start else LANES):
            restarts[lane] = nodes[lane] == START
            nodes[lane] |= start[0] * restarts[lane]
            start += restarts[lane]
        if joint:
            for lane in range(LANES):
                chosen[lane] = sample_joint(&view, nodes[lane], word[lane])
        else:
            for lane in range(LANES):
                chosen[lane] = sample_epsilon_greedy(
                    &actions,
                    map_index(table.observation_of, nodes[lane] - 1),
                    word[LANES + lane],
                    restarts[lane] & exploring_starts,
                )
            for lane in range(LANES):
                chosen[lane] = sample_outcome(&table, nodes[lane] - 1, chosen[lane], word[lane])
        for lane in range(LANES):
            nodes[lane] = table.outcomes[chosen[lane]].flags >> FLAG_BITS
            written[lane * LANE_STRIDE] = table.outcomes[chosen[lane]]
        word += LANES * (1 if joint else 2)
    self.nodes = nodes
    self.rows += rows
    if not joint_start:
        self.starts_used = start - &self.start_nodes[0]


cdef inline Py_ssize_t count_episode_steps(TableRollout self, Py_ssize_t lane) noexcept nogil:
    """Return the steps since the lane last restarted."""
    cdef const Step* latest = get_lane_top(self, lane) - self.rows
    cdef Py_ssize_t length = 0
    while length < self.rows and not latest[length].flags & EPISODE_END:
        length += 1
    return length


cdef Py_ssize_t truncate_lanes(TableRollout self) noexcept nogil:
    """Truncate the episodes that have `max_steps`. Return the rows until another one might."""
    cdef Py_ssize_t lane, length, longest = 0
    for lane in range(LANES):
        length = count_episode_steps(self, lane)
        if length == self.max_steps:
            mark_truncated(self, get_lane_top(self, lane) - self.rows)
            self.nodes[lane] = START
        else:
            longest = max(longest, length)
    return self.max_steps - longest


cdef Step* finish_lane(TableRollout self, Py_ssize_t lane) except NULL nogil:
    """This may overwrite the lower lanes, which have been returned already."""
    cdef Step* latest = get_lane_top(self, lane) - self.rows
    cdef Step* step = get_lane_top(self, lane) - self.opening_rows
    while step > latest and not step.flags & EPISODE_END:
        step -= 1
    if step.flags & EPISODE_END:
        return step
    return finish_episode(self, latest, self.nodes[lane], count_episode_steps(self, lane))


cdef inline Step* finish_episode(
    TableRollout self, Step* step, uint32_t node, Py_ssize_t length
) except NULL nogil:
    while True:
        step -= 1
        step[0] = self.table.outcomes[sample_step(self, node, length)]
        length += 1
        if step.flags & EPISODE_END:
            return step
        if length == self.max_steps:
            mark_truncated(self, step)
            return step
        if length % 65536 == 0:
            poll_interrupt(&self.poller, length)
        node = step.flags >> FLAG_BITS
