cdef class EnvRunner:
    cdef object reset, step, encode_observation, read_mask, mask_key
    cdef long long min_int_state, max_int_state  # the ints that need no encode_observation
    cdef bint has_masks_in_info_only, has_discrete_actions  # see ActionMaskReader
    cdef readonly tuple actions  # the labels, in the order of a mask
    cdef tuple env_actions  # the argument of step() for each label
    cdef Py_ssize_t action_count, max_steps
    cdef RandomStream random  # the stream for action sampling
    cdef public object reset_seed  # passed to the next reset() unless None, and then cleared
    cdef double[::1] probabilities  # [action], written by compute_probabilities
    cdef bytes all_legal  # the mask of a step without one; compare with `is`
    cdef bytes final_mask  # of the last episode's final state; None if it has no valid one
    cdef public double epsilon  # for subclasses; the base class does not read it
    cdef public bint reads_durations  # from info["duration"]
    cdef double duration  # of the last step; 1 unless `reads_durations`
    cdef readonly Py_ssize_t episodes, steps, truncated  # totals of the finished episodes
    cdef readonly double total_reward
    cdef readonly Py_ssize_t age  # the steps of the episode in progress
    cdef object current_state, observation, info  # of that episode

    # Hooks for subclasses. `mask` has one byte per action, nonzero if the action is legal.
    cdef int begin_episode(self) except -1
    cdef int compute_probabilities(self, state, bytes mask) except -1
    cdef int observe_step(self, state, Py_ssize_t action, double reward, next_state) except -1
    cdef int end_episode(self, final_state) except -1

    cdef object run_episode(self, list steps, list masks)
