"""Importance weights normalised at each time step, for weighted per-decision estimates.

An episode that has ended keeps its last weight in every later normaliser (Thomas and Brunskill
2016). Weights are logarithms until they are normalised, so long episodes cannot overflow them.
"""

cdef double MAX_JACKKNIFE_SHARE = 1 - 1e-9  # above it, no weight remains without the episode


cdef class PerDecisionWeights:
    """The normalised cumulative ratios of a log, from its log ratios in time order."""

    cdef const int64_t[::1] lengths
    cdef double[::1] shares  # [step]: the fraction of the total weight at its time step
    cdef double[::1] ended_share  # [time]: the fraction held by episodes that have ended
    cdef double[::1] ended_before  # [time]: of that weight, the fraction that had ended by time - 1
    cdef double[::1] share_of_ended  # [episode]: its fraction of that weight when it ends

    def __cinit__(self, lengths, const double[::1] log_ratios not None):
        lengths = np.array(lengths, dtype=np.int64)
        if lengths.min() < 0 or lengths.max() > len(log_ratios) or lengths.sum() != len(log_ratios):
            raise ValueError(f"lengths must sum to {len(log_ratios)} steps, got {lengths}")
        self.lengths = lengths
        time_count = lengths.max() + 1
        last, maxima = self._accumulate_log_weights(log_ratios, time_count)

        ended = np.full(time_count, -np.inf)
        np.maximum.at(ended, lengths, last)
        with np.errstate(divide="ignore"):
            ended += np.log(np.bincount(lengths, _divide_logs(last, ended[lengths]), len(ended)))
        ended = np.logaddexp.accumulate(ended)
        self.ended_before = _divide_logs(np.append(-np.inf, ended[:time_count - 1]), ended)
        self.share_of_ended = _divide_logs(last, ended[lengths])

        maxima = np.maximum(maxima, ended)
        ended_share = _divide_logs(ended, maxima)
        self.ended_share = ended_share / self._normalize_weights(maxima, ended_share.copy())

    cdef _accumulate_log_weights(self, const double[::1] log_ratios, Py_ssize_t time_count):
        """Store each step's log weight; return the last by episode and the maximum by time."""
        cdef double[::1] last = np.empty(len(self.lengths))
        cdef double[::1] maxima = np.full(time_count, -np.inf)
        cdef Py_ssize_t episode, time, step = 0
        cdef double log_weight
        self.shares = np.empty(len(log_ratios))
        for episode in range(len(self.lengths)):
            log_weight = 0
            for time in range(self.lengths[episode]):
                log_weight += log_ratios[step]
                self.shares[step] = log_weight
                maxima[time] = max(maxima[time], log_weight)
                step += 1
            last[episode] = log_weight
        return np.asarray(last), np.asarray(maxima)

    cdef _normalize_weights(self, const double[::1] maxima, double[::1] totals):
        """Turn log weights into shares. `totals` starts as the weight of the ended episodes."""
        cdef Py_ssize_t episode, time, step = 0
        for episode in range(len(self.lengths)):
            for time in range(self.lengths[episode]):
                self.shares[step] = (
                    0 if self.shares[step] == -INFINITY else exp(self.shares[step] - maxima[time])
                )
                totals[time] += self.shares[step]
                step += 1
        for time in range(len(totals)):
            if totals[time] == 0:
                totals[time] = 1  # every weight is 0; avoid dividing by zero
        step = 0
        for episode in range(len(self.lengths)):
            for time in range(self.lengths[episode]):
                self.shares[step] /= totals[time]
                step += 1
        return np.asarray(totals)

    def estimate_mean_return(self, const double[::1] rewards not None, double gamma):
        """Return the estimate, and its decrease when each episode is left out (the jackknife)."""
        if len(rewards) != len(self.shares):
            raise ValueError(f"rewards must have {len(self.shares)} entries, got {len(rewards)}")
        cdef Py_ssize_t time_count = len(self.ended_share), episode, time, step = 0
        cdef double[::1] discount = gamma ** np.arange(time_count)
        cdef double[::1] mean = np.zeros(time_count), dilution = np.zeros(time_count)
        cdef double[::1] influence = np.empty(len(self.lengths))
        cdef double share, change

        for episode in range(len(self.lengths)):
            for time in range(self.lengths[episode]):
                mean[time] += self.shares[step] * rewards[step]
                step += 1
        # dilution[time]: the first-order effect of the ended episodes' weight on all later means.
        for time in range(time_count - 2, -1, -1):
            dilution[time] = (
                discount[time] * mean[time] * self.ended_share[time]
                + self.ended_before[time + 1] * dilution[time + 1]
            )
        step = 0
        for episode in range(len(self.lengths)):
            change = -self.share_of_ended[episode] * dilution[self.lengths[episode]]
            for time in range(self.lengths[episode]):
                share = self.shares[step]
                if share < MAX_JACKKNIFE_SHARE:
                    change += discount[time] * (rewards[step] - mean[time]) * share / (1 - share)
                step += 1
            influence[episode] = change
        return float(np.sum(np.multiply(discount, mean))), np.asarray(influence)


cdef _divide_logs(log_numerator, log_denominator):
    """Return exp(log_numerator - log_denominator), with 0 / 0 defined as 0."""
    return np.exp(log_numerator - np.where(np.isneginf(log_denominator), 0, log_denominator))
