"""Sampling episodes from a compiled simulator.

The state space must not change while threads read it. A rollout that reaches a new state therefore
suspends, and the scheduler adds the new states in block order, which makes their indices
independent of the number of threads.

If the simulator has no memory and its states exceed the cache, several episodes advance in
lockstep, so that their cache misses overlap.
"""

cdef enum:
    LANE_STEPS = 1024  # a lane begins no episode after this many steps of a slice
    MAX_CACHED_STATES = 2048
    UNRESOLVED = -4  # a lane's key has not been looked up yet


cdef class SimulatorRollout(Rollout):
    cdef int start(self, const uint64_t* seed, Rollout first) except -1:
        self.stream = <SimulatorStream?>self.sampler.source.open_stream(seed)
        self.lane_buffers = [Buffer() for _ in range(SIMULATOR_LANES)]
        self.slice_buffer, self.min_block_steps = Buffer(), LANE_STEPS
        return 0

    cdef int sample_slice(
        self, Py_ssize_t quota, double mean_length, EpisodeSlice* episode_slice
    ) except -1 nogil:
        cdef Py_ssize_t k, t, size = 0
        if self.lane_count == 0:
            self.lane_count, self.episodes_left = 1, quota
            if self.sampler.state_count > MAX_CACHED_STATES and not self.stream.source.has_memory:
                self.lane_count = min(quota, <Py_ssize_t>SIMULATOR_LANES)
            for k in range(self.lane_count):
                self.lane_states[k].state, self.lane_states[k].size = TERMINATED, 0
        if self.lane_count == 1:
            while advance_lanes(self, 1):
                pass
        else:
            while advance_lanes(self, self.lane_count):
                pass
        if self.suspended:
            return 0
        for k in range(self.lane_count):
            size += self.lane_states[k].size
        cdef Step* steps = <Step*>self.slice_buffer.reserve(size * sizeof(Step)) + size
        for k in range(self.lane_count):
            for t in range(self.lane_states[k].size):
                steps -= 1
                steps[0] = self.lane_states[k].steps[t]
        self.lane_count, episode_slice[0] = 0, compute_totals(steps, size)
        return 0

    cdef int resume(self) except -1:
        cdef Py_ssize_t k
        for k in range(self.lane_count):
            if self.lane_states[k].state == NEW_STATE:
                self.stream.key = self.lane_states[k].key
                self.lane_states[k].state = self.stream.add_state()
        self.suspended = False
        return 0


cdef inline bint advance_lanes(SimulatorRollout self, Py_ssize_t lane_count) except -1 nogil:
    """Reset or step each lane. Return False once the slice is complete or the rollout suspends."""
    cdef SimulatorLane* lane
    cdef bint is_active = False
    cdef Py_ssize_t k
    for k in range(lane_count):
        lane = &self.lane_states[k]
        if lane.state != TERMINATED:
            step_lane(self, lane)
        if lane.state == TERMINATED and self.episodes_left and lane.size < LANE_STEPS:
            invoke_reset(self.stream)
            lane.key, lane.state, lane.episode_begin = self.stream.key, UNRESOLVED, lane.size
            self.episodes_left -= 1
        if lane_count > 1 and self.stream.source.slots:
            prefetch(self.stream.source.slots + hash_key(lane.key, self.stream.source.slot_bits))
    for k in range(lane_count):
        lane = &self.lane_states[k]
        if lane.state == UNRESOLVED:
            self.stream.key, is_active = lane.key, True
            lane.state = find_state(self.stream)
            if unlikely(lane.state == NEW_STATE):
                self.suspended = True
            elif lane_count > 1:
                prefetch_actions(&self.sampler.table, lane.state)
    poll_interrupt(&self.poller, lane_count)
    return is_active and not self.suspended


cdef inline int step_lane(SimulatorRollout self, SimulatorLane* lane) except -1 nogil:
    cdef const ActionTable* table = &self.sampler.table
    cdef Py_ssize_t length = lane.size - lane.episode_begin
    if unlikely(length == self.max_steps):
        lane.steps[lane.size - 1].flags = EPISODE_END | TRUNCATED | lane.state << FLAG_BITS
        lane.state = TERMINATED
        return 0
    if unlikely(length >= self.sampler.fallback_after):
        table = &self.sampler.fallback.table
    if unlikely(lane.size == lane.capacity):
        grow_lane(self, lane)
    cdef Step* step = &lane.steps[lane.size]
    cdef Py_ssize_t action = sample_action(
        table, lane.state, draw_word(&self.stream.generator) >> 32
    )
    step.pair, self.stream.key = lane.state * table.action_count + action, lane.key
    cdef bint terminated = invoke_step(self.stream, action, &step.reward)
    step.flags, lane.key, lane.size = EPISODE_END * terminated, self.stream.key, lane.size + 1
    lane.state = TERMINATED if terminated else UNRESOLVED
    return 0


cdef int grow_lane(SimulatorRollout self, SimulatorLane* lane) except -1 with gil:
    cdef Buffer buffer = self.lane_buffers[lane - &self.lane_states[0]]
    lane.capacity = max(2 * lane.capacity, 256)
    lane.steps = <Step*>buffer.reserve(lane.capacity * sizeof(Step))
    return 0
