"""A test for hidden state: do the returns that follow a pair agree with the model?

In a Markov environment each residual `reward + gamma V(next state) - Q(state, action)` has mean 0
whatever preceded it. So the residuals after a pair, summed until its next visit, are a martingale.
It is normalised by its realised and predicted variances together, which makes it sub-Gaussian
even for skewed rewards (Delyon, 2009), and compared with a Bonferroni threshold over the pairs.

Q is a mean over visits that were chosen adaptively, which biases the sum of each pair's residuals
by up to about one standard deviation. That much of each total does not count as evidence.
"""

cdef double SIGNIFICANCE = 1e-4  # of one test; a run makes one each time its step count doubles

cdef enum:
    MIN_SAMPLE_STEPS = 128
    MAX_CELLS_PER_STEP = 8  # a sparser sample is not worth testing
    BASE_SAMPLE_STEPS = 1 << 14  # beyond this, a sample grows with the steps so far
    STEPS_PER_SAMPLED_STEP = 64
    TAILS_PER_PAIR = 18  # two tails of three martingales, for each of three targets
    MAX_SAMPLE_STEPS = 1 << 18

cdef struct PairStatistics:
    double count  # in the sample
    double mean  # of the targets
    double squared_error
    double mean_age  # the number of earlier steps in the episode
    Martingale clock  # of its own residuals times the age, which detects dependence on time
    Martingale next_step  # of the one residual after each visit, which detects short memory
    Martingale window  # of the discounted residuals up to and including the next visit
    Martingale tail  # of the discounted residuals after the next visit
    Py_ssize_t next_visit  # its index in the sample plus 1, or 0


@cython.final
cdef class MarkovTest:
    """Records samples of consecutive steps, and tests each when it is full.

    If steps are slow enough to be `is_thorough`, a tested sample is kept and extended.
    """

    def __cinit__(self, bint is_thorough=False):
        self.is_thorough = is_thorough
        self.p_value = 1
        self.step_buffer, self.statistic_buffer = Buffer(), Buffer()
        self.capacity = MIN_SAMPLE_STEPS

    cdef int record_batch(self, const StepBatch* batch, const int32_t* state_of) except -1 nogil:
        cdef Py_ssize_t t = batch.size
        cdef int32_t next_row
        cdef Step step
        while t and self.is_recording():
            t -= 1
            step, next_row = batch.steps[t], get_next_row(batch, t, state_of)
            self.record_step(
                map_index(batch.cell_of, step.pair), step.reward, next_row, step.flags & EPISODE_END
            )
        self.step_count += t
        return 0

    cdef int run(
        self, Py_ssize_t cell_count, const double* values, double gamma, double spread,
        Py_ssize_t max_length,
    ) except -1 nogil:
        """Test the sample. `values` may be any function of the state."""
        cdef Py_ssize_t size = cell_count * sizeof(PairStatistics)
        cdef PairStatistics* statistics
        cdef double evidence
        if cell_count < MAX_CELLS_PER_STEP * self.size:
            statistics = <PairStatistics*>self.statistic_buffer.reserve(size)
            set_reward_targets(self, spread or INFINITY)
            evidence = test_terminal_steps(self, statistics)
            evidence = max(evidence, test_pairs(self, statistics, gamma))
            add_next_values(self, values, gamma / (spread or INFINITY), max_length)
            evidence = max(evidence, test_pairs(self, statistics, gamma))
            hash_next_states(self)
            self.p_value = exp(-max(evidence, test_pairs(self, statistics, 0)))
            self.rejected |= self.p_value < SIGNIFICANCE
        cdef double limit = BASE_SAMPLE_STEPS + self.step_count / STEPS_PER_SAMPLED_STEP
        if self.rejected:
            self.resume_at = INFINITY
        elif self.is_full() and self.is_thorough and self.size < MAX_SAMPLE_STEPS:
            self.capacity *= 2
        elif self.is_full():
            self.size = 0
            limit = INFINITY if self.is_thorough else min(self.step_count, limit)
            self.capacity = <Py_ssize_t>min(limit, <double>MAX_SAMPLE_STEPS)
            self.resume_at = 2 * self.step_count - self.capacity
        return 0


cdef void set_reward_targets(MarkovTest test, double spread) noexcept nogil:
    """Make each target the reward, in units of `spread`, and set each age."""
    cdef SampledStep* steps = <SampledStep*>test.step_buffer.data
    cdef Py_ssize_t t
    for t in range(test.size):
        steps[t].target = steps[t].reward / spread
        steps[t].is_censored = False
        steps[t].age = 0 if t == 0 or steps[t - 1].is_last else steps[t - 1].age + 1


cdef void add_next_values(
    MarkovTest test, const double* values, double factor, Py_ssize_t max_length
) noexcept nogil:
    """Add `factor` times V(next state). The last step of a longest episode may be a time limit."""
    cdef SampledStep* steps = <SampledStep*>test.step_buffer.data
    cdef Py_ssize_t t
    cdef bint may_be_at_limit, knows_age = False  # the sample may begin within an episode
    for t in range(test.size):
        if steps[t].next_row != TERMINATED:
            steps[t].target += factor * values[steps[t].next_row]
        may_be_at_limit = steps[t].is_last and not knows_age
        steps[t].is_censored = steps[t].age + 1 == max_length or may_be_at_limit
        knows_age |= steps[t].is_last


cdef void hash_next_states(MarkovTest test) noexcept nogil:
    """Make each target a pseudo-random number in [0, 1) that identifies the next state.

    This detects memory in the transitions long before the values differ enough to show it.
    """
    cdef SampledStep* steps = <SampledStep*>test.step_buffer.data
    cdef Py_ssize_t t
    cdef uint64_t key
    for t in range(test.size):
        key = hash_key(steps[t].next_row + 1, 32)
        steps[t].target = hash_key(key * key, 20) / 1048576.0


cdef Py_ssize_t compute_moments(
    MarkovTest test, PairStatistics* statistics, bint only_terminal
) noexcept nogil:
    """Reset the statistics of the sampled pairs to their moments, and return how many there are.

    Q is the mean target within the sample. The explorer's own Q would leave a common bias in the
    residuals, because it selects the pairs whose estimates are too high.
    """
    cdef const SampledStep* steps = <SampledStep*>test.step_buffer.data
    cdef PairStatistics* pair
    cdef Py_ssize_t t, pair_count = 0
    cdef double residual
    for t in range(test.size):
        memset(&statistics[steps[t].cell], 0, sizeof(PairStatistics))
    for t in range(test.size):
        if steps[t].next_row == TERMINATED if only_terminal else not steps[t].is_censored:
            pair = &statistics[steps[t].cell]
            pair_count += pair.count == 0
            pair.count += 1
            residual = steps[t].target - pair.mean
            pair.mean += residual / pair.count
            pair.squared_error += residual * (steps[t].target - pair.mean)
            pair.mean_age += (steps[t].age - pair.mean_age) / pair.count
    return pair_count


cdef inline Martingale get_increment(
    const PairStatistics* pair, const SampledStep* step
) noexcept nogil:
    if step.is_censored:
        return Martingale(0, 0, 0)
    cdef double residual = step.target - pair.mean, variance = pair.squared_error / pair.count
    return Martingale(residual, residual * residual + 2 * variance, sqrt(variance) / pair.count)


cdef double test_terminal_steps(MarkovTest test, PairStatistics* statistics) noexcept nogil:
    """Test whether final rewards depend on time. Slow episodes are rare, so all are pooled."""
    cdef const SampledStep* steps = <SampledStep*>test.step_buffer.data
    cdef PairStatistics* pair
    cdef Martingale increment, clock = Martingale(0, 0, 0)
    cdef Py_ssize_t t
    compute_moments(test, statistics, True)
    for t in range(test.size):
        if steps[t].next_row == TERMINATED:
            pair = &statistics[steps[t].cell]
            increment = get_increment(pair, &steps[t])
            add_martingale(&clock, increment, steps[t].age - pair.mean_age)
    return compute_score(clock) / 2 - log(TAILS_PER_PAIR)


cdef double test_pairs(MarkovTest test, PairStatistics* statistics, double gamma) noexcept nogil:
    """Accumulate each pair's martingales backward, and return minus the log of the p-value."""
    cdef SampledStep* steps = <SampledStep*>test.step_buffer.data
    cdef Martingale following = Martingale(0, 0, 0), tail = following, increment
    # Of each residual times the previous one. All pairs are pooled, to detect weak memory.
    cdef Martingale serial = following
    cdef PairStatistics* pair
    cdef Py_ssize_t t, episode_end = test.size
    cdef double decay, score = 0
    cdef Py_ssize_t pair_count = compute_moments(test, statistics, False)
    for t in reversed(range(test.size)):
        if steps[t].is_last:
            following, tail, episode_end = Martingale(0, 0, 0), Martingale(0, 0, 0), t + 1
        pair = &statistics[steps[t].cell]
        add_martingale(&pair.next_step, following, 1)
        add_martingale(&pair.window, tail, 1)
        if 0 < pair.next_visit <= episode_end:
            decay = pow(gamma, pair.next_visit - 1 - t) if gamma else 0
            pair.window.total -= decay * pair.tail.total
            pair.window.variation -= decay * decay * pair.tail.variation
            pair.window.bias -= decay * pair.tail.bias
        pair.tail, pair.next_visit = tail, t + 1
        increment = get_increment(pair, &steps[t])
        if increment.total:
            add_martingale(&serial, following, increment.total / sqrt(increment.variation))
        following = increment
        add_martingale(&pair.clock, following, steps[t].age - pair.mean_age)
        tail, pair.tail = following, tail
        add_martingale(&tail, pair.tail, gamma)
    for t in range(test.size):
        pair = &statistics[steps[t].cell]
        score = max(score, compute_score(pair.next_step), compute_score(pair.window))
        score = max(score, compute_score(pair.clock))
    score -= 2 * log(pair_count or 1)
    return max(score, compute_score(serial)) / 2 - log(TAILS_PER_PAIR)


cdef inline void add_martingale(Martingale* total, Martingale term, double factor) noexcept nogil:
    total.total += factor * term.total
    total.variation += factor * factor * term.variation
    total.bias += fabs(factor) * term.bias


cdef inline double compute_score(Martingale martingale) noexcept nogil:
    """Return z squared. The constant keeps rounding errors from counting as evidence."""
    cdef double excess = max(0.0, fabs(martingale.total) - martingale.bias)
    return excess * excess / (martingale.variation / 3 + 1e-6)
