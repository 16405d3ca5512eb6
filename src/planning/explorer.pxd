cdef enum Criterion:
    EMPIRICAL = 0
    OPTIMISTIC = 1
    COVERAGE = 2
    CRITERION_COUNT = 3


@cython.final
cdef class Explorer(Agent):
    cdef TransitionCounts counts
    cdef MarkovTest markov_test
    cdef double gamma, coverage_gamma, coverage_share, backups_per_step
    cdef readonly double contender_share  # of the steps; it is 0 unless the values are very noisy
    cdef public bint may_focus
    cdef public bint stratifies  # the random numbers of the steps, if they run on the engine
    cdef public double reward_rate  # the cost of each unit of duration beyond 1
    cdef bint adapts_gamma, is_focused, masks_vary, seeks_final_states, seeks_limit

    cdef double* state_values[CRITERION_COUNT]  # by row
    cdef double* action_values[CRITERION_COUNT]  # by cell
    cdef uint8_t* has_mask  # by row: whether record_mask has seen it
    cdef double[::1] ignored_counts  # by cell: the part of an earlier run's that coverage ignores
    cdef list buffers
    cdef Py_ssize_t row_count, cell_count

    cdef double lowest_value  # of the empirical state values
    cdef double mean_variance  # of reward + gamma V(next state), over all steps
    cdef double upper_value, spread  # the value of an untried pair, and the range of the values
    cdef double bonus_scale  # the squared number of standard errors in the optimistic bonus
    cdef double restart_value  # the coverage value of the start distribution
    cdef double min_reward, max_reward

    cdef Criterion criterion  # of the current episode or round
    cdef double step_count, coverage_steps, run_steps, remaining_backup_count
    cdef double contender_deficit  # the steps that contender_share still calls for
    cdef double planned_at, next_plan_at, next_switch_at
    cdef Py_ssize_t episode_length, last_cell, new_pair_count
    cdef Py_ssize_t tried_before, idle_count  # to notice whether coverage finds untried pairs

    # All of these need the table's lock.
    cdef void record_mask(self, ActionRow actions) noexcept nogil
    cdef void choose_criterion(self) noexcept nogil
    cdef int observe_batch(self, const StepBatch* batch) except -1 nogil
    cdef void add_steps(self, double step_count) noexcept nogil
    cdef int plan(self) except -1 nogil

    cdef inline bint rejects_markov(self) noexcept nogil:
        return self.masks_vary or self.markov_test.rejected
