"""The immutable storage behind `Episodes`: a StepBatch and its vocabulary."""

ctypedef fused Code:
    int32_t
    int64_t

cdef enum:
    MIN_GRID_ENTRIES = 1 << 12  # a grid up to this size, plus 2 entries per step, replaces hashing

cdef struct GridEntry:
    uint32_t pair  # plus 1, or 0 if the pair has not occurred
    uint32_t episode  # of its last occurrence, plus 1


@cython.final
@cython.internal
cdef class IndexRemapper:
    """Renumbers label codes in order of first use, which drops the unused labels."""

    cdef int32_t[::1] new_of, old_of  # new_of holds the new code plus 1, or 0
    cdef Py_ssize_t count

    def __cinit__(self, Py_ssize_t size):
        self.new_of, self.old_of = np.zeros(size, np.int32), np.empty(size, np.int32)

    cdef inline Py_ssize_t remap(self, Py_ssize_t old) noexcept:
        if not self.new_of[old]:
            self.old_of[self.count] = old
            self.count += 1
            self.new_of[old] = self.count
        return self.new_of[old] - 1

    cdef list select_labels(self, labels):
        return [labels[self.old_of[k]] for k in range(self.count)]


@cython.final
@cython.internal
cdef class StepPacker:
    """Validates, encodes and reverses the columns of an EpisodeStore in one pass."""

    cdef EpisodeStore store
    cdef IndexRemapper rows, columns
    cdef PairIndex pairs
    cdef const double[::1] rewards, probabilities

    cdef int pack(self, states, actions) except -1:
        cdef const int32_t[::1] narrow_states, narrow_actions
        cdef const int64_t[::1] wide_states, wide_actions
        if states.dtype == actions.dtype == np.int32:
            narrow_states, narrow_actions = [
                np.require(x, None, ["C", "A"]) for x in (states, actions)
            ]
            return dispatch_packing(self, &narrow_states[0], &narrow_actions[0])
        wide_states, wide_actions = [np.require(x, np.int64, ["C", "A"]) for x in (states, actions)]
        return dispatch_packing(self, &wide_states[0], &wide_actions[0])

    cdef Py_ssize_t add_pair(self, Py_ssize_t state, Py_ssize_t action, bint is_new) except -1:
        cdef Py_ssize_t row = self.rows.remap(state), column = self.columns.remap(action)
        cdef Py_ssize_t pair = UNKNOWN if is_new else self.pairs.find(row, column)
        return self.pairs.append(row, column) if pair == UNKNOWN else pair


cdef int dispatch_packing(StepPacker packer, const Code* states, const Code* actions) except -1:
    cdef EpisodeStore store = packer.store
    cdef Py_ssize_t state_count = len(packer.rows.new_of)
    cdef Py_ssize_t grid_size = state_count * len(packer.columns.new_of)
    cdef bint has_grid = grid_size <= MIN_GRID_ENTRIES + 2 * store.size
    cdef uint32_t[::1] memory = np.zeros(2 * grid_size * has_grid + state_count + 1, np.uint32)
    cdef GridEntry* grid = <GridEntry*>&memory[state_count]
    cdef int64_t[::1] seen
    cdef VisitEpochs visit_epochs
    if not has_grid:
        pack_steps(packer, states, actions, &memory[0], grid, False, store.probabilities != NULL)
        seen = np.zeros(packer.pairs.count, np.int64)
        visit_epochs = VisitEpochs(&seen[0], 0, False)
        mark_repeats(store.steps, store.size, NULL, PAIR_REPEAT, &visit_epochs)
    elif store.probabilities:
        pack_steps(packer, states, actions, &memory[0], grid, True, True)
    else:
        pack_steps(packer, states, actions, &memory[0], grid, True, False)
    return 0


cdef inline int pack_steps(
    StepPacker packer,
    const Code* states,
    const Code* actions,
    uint32_t* state_episodes,
    GridEntry* grid,
    bint has_grid,
    bint logged,
) except -1:
    """Fill the store's steps. `grid` is [state, action]; without it, PAIR_REPEAT is not set."""
    cdef uint64_t state, state_count = len(packer.rows.new_of)
    cdef uint64_t action, action_count = len(packer.columns.new_of)
    cdef const int64_t* offsets = &packer.store.offsets[0]
    cdef const double* rewards = &packer.rewards[0]
    cdef const double* probabilities = &packer.probabilities[0] if logged else NULL
    cdef Step* steps = packer.store.steps
    cdef double* packed_probabilities = packer.store.probabilities
    cdef double max_probability = 0
    cdef Py_ssize_t t, index, end = 0, size = packer.store.size
    cdef uint32_t pair, flags, all_flags = 0, episode = 0
    cdef GridEntry* entry
    while end < size:
        episode += 1
        t, end = end, offsets[episode]
        index = end
        while t < end:
            state, action, index = states[t], actions[t], index - 1
            if state >= state_count or action >= action_count or not is_valid_reward(rewards[t]):
                return raise_invalid_row(t, state, action, rewards[t])
            flags = STATE_REPEAT * (state_episodes[state] == episode)
            state_episodes[state] = episode
            if has_grid:
                entry = &grid[state * action_count + action]
                if not entry.pair:
                    entry.pair = packer.add_pair(state, action, True) + 1
                flags |= PAIR_REPEAT * (entry.episode == episode)
                pair, entry.episode = entry.pair - 1, episode
            else:
                pair = packer.add_pair(state, action, False)
            all_flags |= flags
            steps[index] = Step(rewards[t], pair, flags)
            if logged:
                if not probabilities[t] > 0:
                    raise ValueError(f"probabilities[{t}] must be positive, got {probabilities[t]}")
                max_probability = max(max_probability, probabilities[t])
                packed_probabilities[index] = probabilities[t]
            t += 1
        steps[index].flags |= EPISODE_END
    if max_probability > 1:
        raise ValueError(f"probabilities must be at most 1, got {max_probability}")
    packer.store.repeats = all_flags != 0
    return 0


cdef int raise_invalid_row(Py_ssize_t row, int64_t state, int64_t action, double reward) except -1:
    raise ValueError(
        f"row {row}: state code {state} or action code {action} is out of range, "
        f"or reward {reward} is invalid"
    )


cdef object as_integer_array(name, values):
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            f"{name} must be a flat array of whole numbers, got {array.dtype}{list(array.shape)}"
        )
    return array


@cython.final
cdef class EpisodeStore:
    def __cinit__(
        self,
        state_labels,
        action_labels,
        states,
        actions,
        const double[::1] rewards not None,
        const double[::1] probabilities,
        lengths,
        terminated,
        final_states,
    ):
        """`terminated` and `final_states` may be None. The other columns are as in `from_codes`."""
        states, actions = as_integer_array("states", states), as_integer_array("actions", actions)
        init_offsets(self, as_integer_array("lengths", lengths))
        sizes = [len(x) for x in (states, actions, rewards, probabilities) if x is not None]
        if set(sizes) != {self.size}:
            raise ValueError(f"lengths add up to {self.size}, but the columns have sizes {sizes}")
        if max(len(state_labels), len(action_labels), len(self.lengths)) >= 2**31:
            raise ValueError(
                f"the numbers of labels and episodes must be below 2**31, got "
                f"{len(state_labels)}, {len(action_labels)} and {len(self.lengths)}"
            )
        cdef double[::1] memory = np.empty(2 * self.size + 1)
        self.step_array, self.steps = memory.base, <Step*>&memory[0]
        if probabilities is not None:
            memory = np.empty(self.size + 1)
            self.probability_array, self.probabilities = memory.base, &memory[0]

        cdef StepPacker packer = StepPacker()
        packer.store, packer.rewards, packer.probabilities = self, rewards, probabilities
        packer.rows, packer.pairs = IndexRemapper(len(state_labels)), PairIndex()
        packer.columns = IndexRemapper(len(action_labels))
        if self.size:
            packer.pack(states, actions)
        if terminated is not None or final_states is not None:
            mark_episode_ends(self, packer.rows, terminated, final_states)
        cdef PairIndex pairs = packer.pairs
        self.vocabulary = PairVocabulary(
            packer.rows.select_labels(state_labels),
            packer.columns.select_labels(action_labels),
            <int32_t[:pairs.count]>pairs.state_of if pairs.count else [],
            <int32_t[:pairs.count]>pairs.action_of if pairs.count else [],
        )

    cdef StepBatch batch(self, const double[::1] target, const double[::1] behaviour) except *:
        """Return a view with probabilities by pair, valid while they and the store are alive."""
        return make_batch(self, target, behaviour, False)

    cdef StepBatch batch_by_step(
        self, const double[::1] target, const double[::1] behaviour
    ) except *:
        """Like `batch`, for probabilities by step, in batch order."""
        return make_batch(self, target, behaviour, True)

    @property
    def logged(self):
        """Whether the steps have probabilities."""
        return self.probabilities != NULL

    def get_rows(self, episodes):
        """Return the indices, in time order, of the steps of these episodes."""
        selected = copy_indices("episodes", episodes, 0, len(self.lengths))
        lengths, starts = self.lengths.base[selected], self.offsets.base[selected]
        return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())

    def compute_batch_order(self):
        """Return the permutation of the steps between time order and batch order."""
        lengths, starts = self.lengths.base, self.offsets.base[:len(self.lengths)]
        return np.repeat(2 * starts + lengths - 1, lengths) - np.arange(self.size)

    def columns(self, episodes, names=("pairs", "rewards", "probabilities")):
        """Return the pairs, rewards and probabilities of these episodes, in time order.

        A column is None if it is not in `names`, or was not logged.
        """
        cdef const int32_t[::1] selected = copy_indices("episodes", episodes, 0, len(self.lengths))
        cdef Py_ssize_t k, t, size = 0
        for k in range(len(selected)):
            size += self.lengths[selected[k]]
        result = (
            np.empty(size, np.int32) if "pairs" in names else None,
            np.empty(size) if "rewards" in names else None,
            np.empty(size) if "probabilities" in names and self.probabilities else None,
        )
        cdef int32_t[::1] pairs = result[0]
        cdef double[::1] rewards = result[1], probabilities = result[2]
        size = 0
        for k in range(len(selected)):
            for t in reversed(range(self.offsets[selected[k]], self.offsets[selected[k] + 1])):
                if pairs is not None:
                    pairs[size] = self.steps[t].pair
                if rewards is not None:
                    rewards[size] = self.steps[t].reward
                if probabilities is not None:
                    probabilities[size] = self.probabilities[t]
                size += 1
        return result

    def find_constants_by_pair(self, const int32_t[:] codes not None):
        """Return each pair's code, or -1 if it has several. `codes` is by step, in time order."""
        if len(codes) != self.size:
            raise ValueError(f"codes must have {self.size} entries, got {len(codes)}")
        cdef int32_t unseen = -2
        cdef int32_t[::1] constants = np.full(len(self.vocabulary), unseen, np.int32)
        cdef Py_ssize_t t, pair, episode, begin, end
        for episode in range(len(self.lengths)):
            begin, end = self.offsets[episode], self.offsets[episode + 1]
            for t in range(begin, end):
                pair = self.steps[begin + end - 1 - t].pair
                if constants[pair] != codes[t]:
                    constants[pair] = codes[t] if constants[pair] == unseen else -1
        return constants.base

    def get_lengths(self, episodes):
        """Return the number of steps in each of these episodes."""
        return self.lengths.base[copy_indices("episodes", episodes, 0, len(self.lengths))]

    def get_final_states(self, episodes):
        """Return these episodes' final states as indices into the vocabulary, or 0 for none."""
        result = copy_indices("episodes", episodes, 0, len(self.lengths)).copy()
        cdef int32_t[::1] codes = result
        cdef Py_ssize_t k
        for k in range(len(codes)):
            codes[k] = self.steps[self.offsets[codes[k]]].flags >> FLAG_BITS
        return result

    def returns(self, double gamma):
        """Return each episode's discounted sum of rewards."""
        result = np.empty(len(self.lengths))
        cdef double[::1] returns = result
        cdef Py_ssize_t episode, t
        cdef double g
        for episode in range(len(returns)):
            g = 0
            for t in range(self.offsets[episode], self.offsets[episode + 1]):
                g = discount_return(self.steps[t].reward, gamma, g)
            returns[episode] = g
        return result


cdef int init_offsets(EpisodeStore store, lengths) except -1:
    cdef const int64_t[::1] counts = np.array(lengths, np.int64)
    cdef int64_t[::1] offsets = np.empty(len(counts) + 1 + EPISODES_AHEAD, np.int64)
    cdef Py_ssize_t episode, size = 0
    for episode in range(len(counts)):
        if not 1 <= counts[episode] <= MAX_EPISODE_STEPS:
            raise ValueError(
                f"lengths[{episode}] must be in [1, {MAX_EPISODE_STEPS}], got {counts[episode]}"
            )
        offsets[episode] = size
        size += counts[episode]
    offsets[len(counts):] = size
    store.lengths, store.offsets, store.size = counts, offsets, size
    return 0


cdef int mark_episode_ends(EpisodeStore store, IndexRemapper rows, terminated, finals) except -1:
    """Set TRUNCATED and the final state on the last step of each episode."""
    cdef Py_ssize_t episode, count = len(store.lengths)
    cdef const uint8_t[::1] flags = np.ones(count, np.uint8) if terminated is None else terminated
    cdef const int32_t[::1] codes = None
    if finals is not None:
        codes = copy_indices("final_states", finals, UNKNOWN, len(rows.new_of))
    if len(flags) != count or (codes is not None and len(codes) != count):
        raise ValueError(f"terminated and final_states must have {count} entries")
    cdef Step* last
    for episode in range(count):
        last = &store.steps[store.offsets[episode]]
        if not flags[episode]:
            last.flags |= TRUNCATED
            store.has_truncation = True
        if codes is not None and codes[episode] != UNKNOWN:
            last.flags |= rows.remap(codes[episode]) << FLAG_BITS
        elif last.flags & TRUNCATED:
            store.lacks_final_state = True
    return 0


cdef StepBatch make_batch(
    EpisodeStore store, const double[::1] target, const double[::1] behaviour, bint by_step
) except *:
    cdef StepBatch batch = make_step_batch(store.steps, store.size)
    cdef Py_ssize_t count = store.size if by_step else len(store.vocabulary)
    if store.size == 0:
        return batch
    batch.ends = &store.offsets[1]
    batch.repeats, batch.has_truncation = store.repeats, store.has_truncation
    if target is not None:
        batch.target = view_probabilities(target, count, by_step)
        if store.size > STEPS_WORTH_SKIPPING * len(store.lengths):
            batch.has_zero_target_probability = not np.all(target)
    if store.probabilities:
        batch.behaviour = ProbabilityView(store.probabilities, True)
    elif behaviour is not None:
        batch.behaviour = view_probabilities(behaviour, count, by_step)
    return batch


cdef ProbabilityView view_probabilities(
    const double[::1] probabilities, Py_ssize_t count, bint by_step
) except *:
    if len(probabilities) != count:
        raise ValueError(f"probabilities must have {count} entries, got {len(probabilities)}")
    return ProbabilityView(&probabilities[0], by_step)


def returns(const double[::1] rewards not None, double gamma):
    """Return the discounted return that follows each step of one episode."""
    result = np.empty(len(rewards))
    cdef double[::1] returns = result
    cdef Py_ssize_t t
    cdef double g = 0
    for t in reversed(range(len(rewards))):
        g = discount_return(rewards[t], gamma, g)
        returns[t] = g
    return result
