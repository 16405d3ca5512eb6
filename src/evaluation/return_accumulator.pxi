"""Running moments of the returns of one stream of episodes, for one or more strategies."""

cdef enum:
    LANES = 32  # gcc unrolls a loop of 16 or fewer instead of vectorising it

cdef struct PartialMoments:  # of one strategy's returns, which are dealt to the lanes in turn
    double sums[LANES]  # of the returns less `shift`
    double squares[LANES]
    double minima[LANES]
    double maxima[LANES]
    double shift  # the first return

cdef extern from *:
    """MCX_VARIANTS(mcx_add_row)"""
    const Variant add_row_variants "mcx_add_row_variants"[3]

cdef enum:
    MAX_STRATEGIES = 1000  # each block of a run holds a square matrix of this size
    MAX_BATCHES = 1024

cdef struct RowRequest:
    PartialMoments* moments
    double* returns
    Py_ssize_t count

MAX_STRATEGY_COUNT, MAX_BATCH_COUNT = MAX_STRATEGIES, MAX_BATCHES


@cython.final
cdef class ReturnAccumulator:
    """It also keeps the sum of each `batch_size` consecutive returns, unless that is 0.

    `batch_size` doubles whenever there would be more than MAX_BATCHES sums.
    """

    cdef Py_ssize_t strategy_count, batch_size
    cdef readonly Py_ssize_t episode_count
    cdef int64_t[::1] truncated_counts
    cdef PartialMoments* moments  # by strategy
    cdef Buffer moment_buffer
    cdef double[:, ::1] products  # of the shifted returns; only the lower triangle is written
    cdef double[:, ::1] batch_sums  # [strategy, batch]

    def __cinit__(self, Py_ssize_t strategy_count, Py_ssize_t batch_size):
        if not 1 <= strategy_count <= MAX_STRATEGIES or not 0 <= batch_size < 2**50:
            raise ValueError(f"invalid strategy_count={strategy_count} or batch_size={batch_size}")
        self.strategy_count, self.batch_size = strategy_count, batch_size
        self.truncated_counts, self.moment_buffer = np.zeros(strategy_count, np.int64), Buffer()
        self.moments = <PartialMoments*>self.moment_buffer.reserve(
            strategy_count * sizeof(PartialMoments)
        )
        self.products = np.zeros((strategy_count, strategy_count))
        self.batch_sums = np.zeros((strategy_count, MAX_BATCHES if batch_size else 0))

    def add_returns(self, returns, truncated_counts):
        """Add `returns[strategy, episode]`, and each strategy's number of truncated episodes."""
        cdef double[:, ::1] rows = np.array(returns, np.float64, order="C")
        if rows.shape[0] != self.strategy_count or rows.shape[1] == 0:
            raise ValueError(
                f"returns must have shape ({self.strategy_count}, n), got {np.shape(returns)}"
            )
        np.add(self.truncated_counts.base, truncated_counts, out=self.truncated_counts.base)
        self.add(&rows[0, 0], rows.shape[1], rows.shape[1])

    def get_sums(self):
        """Return `batch_size`, `truncated_counts`, `products`, `batch_sums`, and then the shift,
        the shifted sum, the minimum and the maximum of each strategy."""
        cdef double[:, ::1] totals = np.zeros((4, self.strategy_count))
        cdef const PartialMoments* moments
        cdef Py_ssize_t k, lane
        for k in range(self.strategy_count):
            moments = &self.moments[k]
            totals[0, k] = totals[2, k] = totals[3, k] = moments.shift
            totals[1, k] = compute_sum(moments.sums, LANES)
            self.products[k, k] = compute_sum(moments.squares, LANES)
            for lane in range(LANES):
                totals[2, k] = min(totals[2, k], moments.minima[lane])
                totals[3, k] = max(totals[3, k], moments.maxima[lane])
        counts, products = self.truncated_counts.base.copy(), self.products.base
        return self.batch_size, counts, products, self.batch_sums.base, *totals.base

    cdef void add(self, double* returns, Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
        """Add, and overwrite, `count` returns of each strategy. The rows are `stride` apart."""
        cdef Py_ssize_t strategy, other, lane
        cdef RowRequest request
        while self.batch_size and self.episode_count + count > MAX_BATCHES * self.batch_size:
            merge_batches(self)
        for strategy in range(self.strategy_count if count else 0):
            request = RowRequest(&self.moments[strategy], returns + strategy * stride, count)
            if self.episode_count == 0:
                request.moments.shift = request.returns[0]
                for lane in range(LANES):
                    request.moments.minima[lane] = request.moments.maxima[lane] = request.returns[0]
            if self.batch_size:
                add_batch_sums(self, strategy, request.returns, count)
            add_row_variants[chosen_variant](&request)
            for other in range(strategy):
                self.products[strategy, other] += compute_dot(
                    request.returns, returns + other * stride, count
                )
        self.episode_count += count


cdef void add_row "mcx_add_row"(void* argument) noexcept nogil:
    """Update the moments, and subtract their shift from the returns."""
    cdef RowRequest request = (<RowRequest*>argument)[0]
    cdef Py_ssize_t group, group_count = request.count // LANES
    for group in range(group_count):
        add_group(request.moments, request.returns + group * LANES, LANES)
    add_group(request.moments, request.returns + group_count * LANES, request.count % LANES)


cdef inline void add_group(PartialMoments* moments, double* row, Py_ssize_t count) noexcept nogil:
    cdef double value, shift = moments.shift
    cdef Py_ssize_t lane
    for lane in range(count):
        value = row[lane]
        moments.minima[lane] = min(value, moments.minima[lane])
        moments.maxima[lane] = max(value, moments.maxima[lane])
        value -= shift
        moments.sums[lane] += value
        moments.squares[lane] += value * value
        row[lane] = value


cdef void add_batch_sums(
    ReturnAccumulator self, Py_ssize_t strategy, const double* row, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t end, begin = 0, batch = self.episode_count // self.batch_size
    while begin < count:
        end = min(count, (batch + 1) * self.batch_size - self.episode_count)
        self.batch_sums[strategy, batch] += compute_sum(row + begin, end - begin)
        begin, batch = end, batch + 1


cdef void merge_batches(ReturnAccumulator self) noexcept nogil:
    cdef Py_ssize_t strategy, batch
    cdef double* sums
    for strategy in range(self.strategy_count):
        sums = &self.batch_sums[strategy, 0]
        for batch in range(MAX_BATCHES):
            sums[batch] = sums[2 * batch] + sums[2 * batch + 1] if 2 * batch < MAX_BATCHES else 0
    self.batch_size *= 2


cdef inline double compute_sum(const double* x, Py_ssize_t count) noexcept nogil:
    return compute_dot(x, NULL, count)


cdef inline double compute_dot(const double* x, const double* y, Py_ssize_t count) noexcept nogil:
    """NULL stands for ones. Four partial sums keep each addition from waiting for the last."""
    cdef double[4] sums = [0, 0, 0, 0]
    cdef Py_ssize_t k, lane
    for k in range(count // 4):
        for lane in range(4):
            sums[lane] += x[4 * k + lane] * (y[4 * k + lane] if y else 1)
    for k in range(count - count % 4, count):
        sums[0] += x[k] * (y[k] if y else 1)
    return sums[0] + sums[1] + sums[2] + sums[3]
