"""Sampling one episode at a time from any source, for actions that depend on the step."""


@cython.final
@cython.internal
cdef class StreamRollout(Rollout):
    cdef EnvStream stream
    cdef Buffer step_buffer  # the episode in progress, in time order
    cdef Py_ssize_t state, age

    cdef int start(self, const uint64_t* seed, Rollout first) except -1:
        self.stream = self.sampler.source.open_stream(seed)
        self.step_buffer = Buffer()
        self.state = TERMINATED
        self.min_block_steps = LANE_STEPS
        return 0

    cdef int sample_slice(
        self, Py_ssize_t quota, double mean_length, EpisodeSlice* episode_slice
    ) except -1 nogil:
        cdef Step* steps = <Step*>self.step_buffer.data
        cdef Py_ssize_t t, action
        if self.state == TERMINATED:
            self.state = self.stream.reset(False)
        while self.state >= 0 and self.age < self.max_steps:
            steps = <Step*>self.step_buffer.reserve((self.age + 1) * sizeof(Step))
            action = self.sampler.select_action(
                self.state, self.age, draw_word(&self.stream.generator) >> 32
            )
            steps[self.age] = Step(0, self.state * self.sampler.table.action_count + action, 0)
            self.state = self.stream.step(action, &steps[self.age].reward)
            self.age += 1
            poll_interrupt(&self.poller, 1)
        if self.state == NEW_STATE:
            self.suspended = True
            return 0
        steps[self.age - 1].flags = EPISODE_END
        if self.state != TERMINATED:
            steps[self.age - 1].flags |= TRUNCATED | self.state << FLAG_BITS
        for t in range(self.age // 2):
            steps[t], steps[self.age - 1 - t] = steps[self.age - 1 - t], steps[t]
        episode_slice[0] = compute_totals(steps, self.age)
        self.state = TERMINATED
        self.age = 0
        return 0

    cdef int resume(self) except -1:
        self.state = self.stream.add_state()
        self.suspended = False
        return 0
