"""Passes over logged steps in time order that build and test the empirical MDP."""

cdef enum:
    FEATURE_COUNT = 3


cdef class LoggedSteps:
    """Validated columns of a log. `weights` is None, or the weight of each step in the counts."""

    cdef const int32_t[::1] pairs, pair_states
    cdef const double[::1] rewards, weights
    cdef const int64_t[::1] offsets  # [episode + 1]
    cdef Py_ssize_t state_count

    def __cinit__(
        self, lengths, pairs, rewards not None, weights, pair_states, Py_ssize_t state_count
    ):
        self.pair_states = copy_indices("pair_states", pair_states, 0, state_count)
        self.pairs = copy_indices("pairs", pairs, 0, len(self.pair_states))
        lengths = copy_indices("lengths", lengths, 1, len(self.pairs) + 1)
        self.offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        self.rewards, self.weights = rewards, weights
        self.state_count = state_count
        self._check_step_count("lengths", self.offsets[len(lengths)])
        self._check_step_count("rewards", len(self.rewards))
        if weights is not None:
            self._check_step_count("weights", len(self.weights))

    cdef _check_step_count(self, name, Py_ssize_t count):
        if count != len(self.pairs):
            raise ValueError(f"{name} must cover {len(self.pairs)} steps, got {count}")

    cdef _check_episodes(self, episodes):
        return copy_indices("episodes", episodes, 0, len(self.offsets) - 1)

    def has_state_at_two_times(self):
        """Return whether any state occurs at different time steps."""
        cdef int64_t[::1] times = np.full(self.state_count, -1, np.int64)
        cdef Py_ssize_t episode, time, state
        for episode in range(len(self.offsets) - 1):
            for time in range(self.offsets[episode + 1] - self.offsets[episode]):
                state = self.pair_states[self.pairs[self.offsets[episode] + time]]
                if times[state] not in (-1, time):
                    return True
                times[state] = time
        return False

    def count_transitions(self, episodes):
        """Return the visits and reward sums by pair, and the key and weight of each transition.

        A key is `pair * state_count + next_state`. Without step weights, the last result is empty.
        """
        cdef const int32_t[::1] selected = self._check_episodes(episodes)
        cdef bint is_weighted = self.weights is not None
        cdef double[:, ::1] sums = np.zeros((len(self.pair_states), 2))
        cdef int64_t[::1] keys = np.empty(np.diff(self.offsets)[selected].sum(), np.int64)
        cdef double[::1] key_weights = np.empty(len(keys) * is_weighted)
        cdef Py_ssize_t index, step, end, pair, count = 0
        cdef double weight
        for index in range(len(selected)):
            end = self.offsets[selected[index] + 1]
            for step in range(self.offsets[selected[index]], end):
                pair, weight = self.pairs[step], self.weights[step] if is_weighted else 1
                sums[pair, 0] += weight
                sums[pair, 1] += weight * self.rewards[step]
                if step + 1 < end:
                    keys[count] = pair * self.state_count + self.pair_states[self.pairs[step + 1]]
                    if is_weighted:
                        key_weights[count] = weight
                    count += 1
        return *np.transpose(sums).copy(), np.asarray(keys)[:count], np.asarray(key_weights)[:count]

    def write_residuals(
        self,
        episodes,
        const double[:, ::1] action_values not None,
        const double[:, ::1] state_values not None,
        double gamma,
        double[::1] out not None,
    ):
        """Write r + gamma * V[time + 1, s'] - Q[time, pair] to `out` for the steps of `episodes`.

        The last rows of the value tables apply to all later time steps.
        """
        cdef const int32_t[::1] selected = self._check_episodes(episodes)
        cdef Py_ssize_t index, step, begin, time, pair
        cdef Py_ssize_t last_time = min(len(action_values), len(state_values)) - 1
        self._check_step_count("out", len(out))
        widths = action_values.shape[1], state_values.shape[1]
        expected = len(self.pair_states), self.state_count
        if last_time < 0 or widths != expected:
            raise ValueError(f"the value tables must have rows of widths {expected}, got {widths}")
        for index in range(len(selected)):
            begin = self.offsets[selected[index]]
            for step in range(begin, self.offsets[selected[index] + 1]):
                time, pair = min(step - begin, last_time), self.pairs[step]
                out[step] = self.rewards[step] - action_values[time, pair]
                if step > begin:
                    out[step - 1] += gamma * state_values[time, self.pair_states[pair]]

    def accumulate_residuals(
        self, const double[::1] residuals not None, const double[::1] traces not None
    ):
        """Return for each step the sum of its episode's later residuals, weighted by traces.

        The weight of a residual is the product of `traces` over the later steps up to its own.
        """
        self._check_step_count("residuals", len(residuals))
        self._check_step_count("traces", len(traces))
        cdef double[::1] sums = np.empty(len(residuals))
        cdef Py_ssize_t episode, step
        cdef double total
        for episode in range(len(self.offsets) - 1):
            total = 0
            for step in reversed(range(self.offsets[episode], self.offsets[episode + 1])):
                sums[step] = total
                total = traces[step] * (residuals[step] + total)
        return np.asarray(sums)

    def compute_history_products(
        self,
        const double[::1] signal not None,
        const double[::1] residuals not None,
        const double[::1] pair_weights not None,
    ):
        """Return the sums of pair weight * residual * feature, as [episode, feature].

        The features of a step are its `signal`, the previous step's, and the sum over all earlier
        steps, each centred within the step's pair.
        """
        self._check_step_count("signal", len(signal))
        self._check_step_count("residuals", len(residuals))
        if len(pair_weights) != len(self.pair_states):
            raise ValueError(
                f"pair_weights must have {len(self.pair_states)} entries, got {len(pair_weights)}"
            )
        # The last column holds the visit count, then the weight: a step reads one cache line.
        table = np.zeros((len(self.pair_states), FEATURE_COUNT + 1))
        result = np.zeros((len(self.offsets) - 1, FEATURE_COUNT))
        cdef double[:, ::1] rows = table, products = result
        cdef double[FEATURE_COUNT] features
        cdef double* row
        cdef double weighted_residual
        cdef Py_ssize_t episode, step, feature
        for episode in range(len(products)):
            features = [0, 0, 0]
            for step in range(self.offsets[episode], self.offsets[episode + 1]):
                update_features(features, signal[step])
                row = &rows[self.pairs[step], 0]
                for feature in range(FEATURE_COUNT):
                    row[feature] += features[feature]
                row[FEATURE_COUNT] += 1
        table /= np.maximum(table[:, FEATURE_COUNT:], 1)
        table[:, FEATURE_COUNT] = pair_weights
        for episode in range(len(products)):
            features = [0, 0, 0]
            for step in range(self.offsets[episode], self.offsets[episode + 1]):
                update_features(features, signal[step])
                row = &rows[self.pairs[step], 0]
                weighted_residual = row[FEATURE_COUNT] * residuals[step]
                for feature in range(FEATURE_COUNT):
                    products[episode, feature] += weighted_residual * (
                        features[feature] - row[feature]
                    )
        return result


cdef inline void update_features(double* features, double signal) noexcept nogil:
    features[2] += features[0]
    features[1] = features[0]
    features[0] = signal
