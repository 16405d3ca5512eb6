cdef struct SampledStep:
    double reward
    double target  # set by the test
    int32_t cell
    int32_t next_row
    bint is_last
    bint is_censored  # it may have terminated by the clock; set by the test
    int32_t age  # set by the test

cdef struct Martingale:
    double total
    double variation  # the realised variance plus twice the predicted variance
    double bias  # an allowance for centring on a sample mean


@cython.final
cdef class MarkovTest:
    cdef Buffer step_buffer, statistic_buffer
    cdef Py_ssize_t size, capacity  # of the sample
    cdef double step_count  # all steps offered, recorded or not
    cdef double resume_at  # the step_count at which the next sample begins
    cdef double p_value  # an upper bound, from the last test
    cdef bint is_thorough, rejected

    cdef int record_batch(self, const StepBatch* batch, const int32_t* state_of) except -1 nogil
    cdef int run(
        self, Py_ssize_t cell_count, const double* values, double gamma, double spread,
        Py_ssize_t max_length,
    ) except -1 nogil

    cdef inline bint is_full(self) noexcept nogil:
        return self.size == self.capacity

    cdef inline bint is_recording(self) noexcept nogil:
        return self.step_count >= self.resume_at and self.size < self.capacity

    cdef inline void end_episode(self) noexcept nogil:
        if self.size:
            (<SampledStep*>self.step_buffer.data)[self.size - 1].is_last = True

    cdef inline int record_step(
        self, Py_ssize_t cell, double reward, int32_t next_row, bint is_last
    ) except -1 nogil:
        cdef SampledStep* steps
        if self.is_recording():
            steps = <SampledStep*>self.step_buffer.reserve((self.size + 1) * sizeof(SampledStep))
            steps[self.size] = SampledStep(reward, 0, cell, next_row, is_last, False, 0)
            self.size += 1
        self.step_count += 1
        return 0
