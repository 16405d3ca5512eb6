"""Episode sampling through an environment's own reset() and step()."""

cdef double REPORT_INTERVAL_SECONDS = 0.05

cdef object NDARRAY = np.ndarray

cdef str RESET_CONTRACT = "reset() must return (observation, info)"
cdef str STEP_CONTRACT = "step() must return (observation, reward, terminated, truncated, info)"


cdef class EnvRunner:
    """The loop over reset() and step(). A subclass defines `compute_probabilities`.

    The constructor of a subclass takes its own arguments after `adapter`, `max_steps` and `seed`.
    """

    def __cinit__(self, adapter, Py_ssize_t max_steps, seed, *subclass_arguments):
        self.reset, self.step = adapter.env.reset, adapter.env.step
        self.encode_observation = adapter.encode_observation
        self.min_int_state = adapter.observation_range.start
        self.max_int_state = adapter.observation_range.stop - 1
        self.read_mask = adapter.mask_reader.read
        self.has_masks_in_info_only = adapter.mask_reader.uses_info_only
        self.has_discrete_actions = adapter.mask_reader.has_discrete_actions
        self.mask_key = adapter.mask_reader.key
        self.actions = tuple(adapter.actions)
        self.env_actions = tuple(map(adapter.decode_action, self.actions))
        self.action_count, self.max_steps = len(self.actions), max_steps
        if self.action_count < 1 or max_steps < 1:
            raise ValueError(
                f"the action count and max_steps must be positive, "
                f"got {self.action_count} and {max_steps}"
            )
        self.duration = 1
        self.random = RandomStream(seed)
        self.reset_seed = int(self.random.words(1)[0] >> 33)  # some environments accept 31 bits
        self.probabilities, self.all_legal = np.empty(self.action_count), b"\1" * self.action_count

    def record_steps(self):
        """Sample one episode, and return `(steps, final_state, masks, final_mask)`.

        A step is `(state, action, reward, probability)`. `final_state` is None unless the episode
        was truncated. `masks` has the bytes of each step's mask, or is empty if no step had one.
        `final_mask` is the mask of `final_state`, or None.
        """
        cdef list steps = [], masks = []
        final_state = self.run_episode(steps, masks)
        return steps, final_state, masks, self.final_mask

    cdef int begin_episode(self) except -1:
        """Called before reset()."""
        return 0

    cdef int compute_probabilities(self, state, bytes mask) except -1:
        """Write the probability of each action in `state` to `self.probabilities`."""
        raise NotImplementedError(f"{type(self).__name__} does not define compute_probabilities")

    cdef int observe_step(self, state, Py_ssize_t action, double reward, next_state) except -1:
        """Called after step(). `next_state` is None if the episode terminated. 1 truncates it."""
        return 0

    cdef int end_episode(self, final_state) except -1:
        """Called after the last step. `final_state` is None if the episode terminated."""
        return 0

    cdef object run_episode(self, list steps, list masks):
        """Sample one episode, append it to `steps` and `masks` unless they are None, and return
        its final state."""
        start_episode(self)
        while not take_step(self, steps, masks):
            PyErr_CheckSignals()
        return self.current_state


cdef int start_episode(EnvRunner self) except -1:
    self.age = 0
    self.begin_episode()
    try:
        if self.reset_seed is None:
            result = self.reset()
        else:
            result = self.reset(seed=self.reset_seed)
            self.reset_seed = None
        self.observation, self.info = check_result(result, 2, RESET_CONTRACT)
        self.current_state = encode_state(self, self.observation)
    except Exception as error:
        raise add_error_location(error, f"episode {self.episodes}, step 0")
    return 0


cdef inline bint take_step(EnvRunner self, list steps, list masks) except -1:
    """Continue the episode as `run_episode` does. Return whether it has ended."""
    cdef Py_ssize_t action
    cdef double reward
    cdef bytes mask
    state = self.current_state
    try:
        mask = get_mask(self, self.observation, self.info)
        self.compute_probabilities(state, mask)
        action = sample_runner_action(self)
        self.observation, raw_reward, terminated, truncated, self.info = check_result(
            self.step(self.env_actions[action]), 5, STEP_CONTRACT
        )
        reward = parse_finite_float(raw_reward, "reward")
        if self.reads_durations:
            self.duration = read_duration(self.info)
        self.total_reward += reward
        next_state = None if terminated else encode_state(self, self.observation)
        truncated = self.observe_step(state, action, reward, next_state) or truncated
        if steps is not None:
            steps.append((state, self.actions[action], reward, self.probabilities[action]))
            if masks or mask is not self.all_legal:
                while len(masks) < self.age:
                    masks.append(self.all_legal)
                masks.append(mask)
        self.current_state = next_state
        self.age += 1
        if next_state is not None:
            if not (truncated or self.age == self.max_steps):
                return False
            check_label(next_state)
            self.truncated += 1
    except Exception as error:
        raise add_error_location(error, f"episode {self.episodes}, step {self.age}")
    self.episodes += 1
    self.steps += self.age
    self.age = 0
    self.final_mask = None if next_state is None else read_final_mask(self)
    self.end_episode(next_state)
    return True


cdef inline tuple check_result(result, Py_ssize_t length, str contract):
    """Return `result` as a tuple of `length` items, or raise an error that states `contract`."""
    if type(result) is tuple and len(<tuple>result) == length:
        return <tuple>result
    if not isinstance(result, (tuple, list)):
        raise TypeError(f"{contract}, got {result!r:.200}")
    if len(result) != length:
        raise ValueError(f"{contract}, got {result!r:.200}")
    return tuple(result)


cdef double read_duration(info) except -1:
    value = info.get("duration", 1.0) if isinstance(info, (dict, Mapping)) else 1.0
    cdef double duration = parse_finite_float(value, 'info["duration"]')
    if duration < 0:
        raise ValueError(f'info["duration"] must not be negative, got {duration}')
    return duration


cdef inline object encode_state(EnvRunner runner, observation):
    cdef int overflow
    if type(observation) is int:
        value = PyLong_AsLongLongAndOverflow(observation, &overflow)
        if not overflow and runner.min_int_state <= value <= runner.max_int_state:
            return observation
    state = runner.encode_observation(observation)
    if state is None:
        raise ValueError("the environment returned None as an observation")
    return state


cdef inline bytes get_mask(EnvRunner runner, observation, info):
    cdef bytes mask
    if runner.has_masks_in_info_only and type(info) is dict:
        raw_mask = (<dict>info).get(runner.mask_key)
        if raw_mask is None:
            return runner.all_legal
        if runner.has_discrete_actions and type(raw_mask) is NDARRAY:
            mask = copy_byte_flags(raw_mask, runner.action_count)
            if mask is not None:
                return mask
    mask = runner.read_mask(observation, info)
    if mask is None:
        return runner.all_legal
    if len(mask) != runner.action_count:
        raise ValueError(f"the mask has {len(mask)} entries for {runner.action_count} actions")
    return mask


cdef bytes read_final_mask(EnvRunner runner):
    """No action follows the last step, so an environment need not define a valid mask there."""
    try:
        return get_mask(runner, runner.observation, runner.info)
    except Exception:
        return None


cdef bytes copy_byte_flags(array, Py_ssize_t action_count):
    """Return the bytes of `array` if they already form a valid mask, and otherwise None."""
    if array.itemsize != 1 or array.ndim != 1:
        return None
    cdef bytes flags = array.tobytes()
    cdef unsigned char flag, union_of_flags = 0
    for flag in flags:
        union_of_flags |= flag
    return flags if union_of_flags == 1 and len(flags) == action_count else None


cdef inline Py_ssize_t sample_runner_action(EnvRunner runner) noexcept:
    """Invert the cumulative distribution, without ever selecting an action of probability 0."""
    cdef Py_ssize_t action, selected = 0
    cdef double remainder = draw_uniform(&runner.random.stream)
    for action in range(runner.action_count):
        selected += (action - selected) * ((remainder >= 0) & (runner.probabilities[action] > 0))
        remainder -= runner.probabilities[action]
    return selected


cpdef void reseed_stream(RandomStream random, uint64_t key) except *:
    """Restart `random` from `key`, at a fraction of the cost of a SeedSequence."""
    if random is None:
        raise TypeError("random must be a RandomStream, got None")
    seed_from_key(&random.stream, key)


@cython.final
cdef class StrategyRunner(EnvRunner):
    """Samples actions from a strategy.

    If `policy` is not None, the strategy is `epsilon`-greedy on its current values. Otherwise it
    is `compute_row(state, mask) -> probabilities`, whose results are kept if `caches_rows`.
    A `schedule` overrides either, as in ActionSampler.
    """

    cdef ValueTable policy
    cdef object compute_row
    cdef ScheduleTable schedule
    cdef dict rows
    cdef bint caches_rows
    cdef double gamma, discount, episode_return
    cdef readonly list first_steps  # of the first episode of sample_returns, or of sample_steps

    def __cinit__(
        self, adapter, max_steps, seed, ValueTable policy, compute_row, caches_rows, schedule=None
    ):
        if schedule is not None:
            self.schedule = ScheduleTable(schedule, self.actions, max_steps)
        self.caches_rows = caches_rows
        self.policy, self.compute_row, self.rows, self.first_steps = policy, compute_row, {}, []

    def sample_returns(
        self, double[::1] returns not None, double gamma, report_progress, seed_env, uint64_t key
    ):
        """Write the discounted return of a new episode to each element of `returns`.

        `report_progress()` is called periodically. Unless `seed_env` is None, episode i first
        calls it with 128 random bits and reseeds action sampling, both from `key` and i alone.
        """
        cdef double report_time = monotonic() + REPORT_INTERVAL_SECONDS
        cdef Py_ssize_t index
        self.gamma = gamma
        for index in range(returns.shape[0]):
            if seed_env is not None:
                self.seed_generators(seed_env, key, index)
            self.discount, self.episode_return = 1, 0
            self.run_episode(None if self.episodes else self.first_steps, [])
            returns[index] = self.episode_return
            PyErr_CheckSignals()
            if monotonic() > report_time:
                report_progress()
                report_time = monotonic() + REPORT_INTERVAL_SECONDS

    def sample_steps(self, Py_ssize_t step_count, seed_env, uint64_t key):
        """Take `step_count` more steps, in as many episodes as they need.

        Return a row of rewards and a row of durations. `seed_env` and `key` are as in
        `sample_returns`, but seed each step by its index among all the steps of the runner.
        """
        cdef double[:, ::1] results = np.empty((2, step_count))
        cdef Py_ssize_t index
        self.gamma = self.discount = 1
        for index in range(step_count):
            if seed_env is not None:
                self.seed_generators(seed_env, key, self.steps + self.age)
            if self.age == 0:
                start_episode(self)
            self.episode_return = 0
            take_step(self, None if self.first_steps else self.first_steps, [])
            results[0, index] = self.episode_return
            results[1, index] = self.duration
            PyErr_CheckSignals()
        return results.base

    cdef int seed_generators(self, seed_env, uint64_t key, Py_ssize_t index) except -1:
        seed_env(<object>compute_word(key, 3 * index) << 64 | compute_word(key, 3 * index + 1))
        reseed_stream(self.random, compute_word(key, 3 * index + 2))
        return 0

    cdef int observe_step(self, state, Py_ssize_t action, double reward, next_state) except -1:
        self.episode_return += self.discount * reward
        self.discount *= self.gamma
        return 0

    cdef int compute_probabilities(self, state, bytes mask) except -1:
        cdef double* probabilities = &self.probabilities[0]
        cdef Py_ssize_t action
        if self.schedule is not None:
            action = self.schedule.find_action(self.schedule.find_column(state), self.age, mask)
            if action >= 0:
                self.probabilities[:] = 0
                probabilities[action] = 1
                return 0
        if self.policy is not None:
            self.policy.read_row(state, self.actions, probabilities)
            compute_epsilon_greedy(probabilities, mask, self.action_count, self.epsilon)
            return 0
        key = state if mask is self.all_legal else (state, mask)
        cdef list row = self.rows.get(key)
        if row is None:
            row = list(self.compute_row(state, np.frombuffer(mask, bool)))
            if self.caches_rows:
                self.rows[key] = row
        if len(row) != self.action_count:
            raise ValueError(
                f"the strategy returned {len(row)} probabilities for {self.action_count} actions"
            )
        for action in range(self.action_count):
            probabilities[action] = row[action]
        return 0
