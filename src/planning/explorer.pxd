cdef enum Criterion:
    EMPIRICAL = 0
    OPTIMISTIC = 1
    COVERAGE = 2
    CRITERION_COUNT = 3


@cython.final
cdef class Explorer(Agent):
    cdef TransitionCounts counts
    cdef MarkovTest markov_test
    cdef double gamma, coverage_share, backups_per_step
    cdef bint masks_vary

    cdef double* state_values[CRITERION_COUNT]  # by row
    cdef double* action_values[CRITERION_COUNT]  # by cell
    cdef uint8_t* has_mask  # by row: whether record_mask has seen it
    cdef list buffers
    cdef Py_ssize_t row_count, cell_count

    cdef double lowest_value  # of the empirical state values
    cdef double upper_value, spread  # the value of an untried pair, and the range of the values
    cdef double bonus_scale  # the squared number of standard errors in the optimistic bonus
    cdef double restart_value  # the coverage value of the start distribution
    cdef double min_reward, max_reward

    cdef Criterion criterion  # of the current episode or round
    cdef double step_count, coverage_steps, run_steps, remaining_backup_count
    cdef double planned_at, next_plan_at, next_switch_at
    cdef Py_ssize_t episode_length
    cdef Py_ssize_t tried_before, idle_count  # to notice whether coverage finds untried pairs

    # All of these need the table's lock.
    cdef void record_mask(self, ActionRow actions) noexcept nogil
    cdef void choose_criterion(self) noexcept nogil
    cdef int observe_batch(self, const StepBatch* batch) except -1 nogil
    cdef void add_steps(self, double step_count) noexcept nogil
    cdef int plan(self) except -1 nogil

    cdef inline bint rejects_markov(self) noexcept nogil:
        return self.masks_vary or self.markov_test.rejected
