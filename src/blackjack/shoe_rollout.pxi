"""Rollouts of the Blackjack games that deal whole shoes in lockstep.

A shoe is reported whole and in order, and only if the quota has room for any shoe before its cards
are inspected. The sample is therefore not biased toward early or short rounds. The rest of a quota
comes from the simulator, whose shoe persists between calls.
"""

cdef enum:
    MAX_SHOE_SIZE = 16 * DECK_SIZE  # larger shoes in every lane do not fit the cache
    MIN_ROUND_CARDS = 4
    MIN_REPORTED_SHOES = SHOE_LANES // 4  # with fewer, the simulator is faster
    MIN_SHOE_BLOCK_STEPS = 16384  # about ten deals of six-deck shoes
    # The episodes that repay building a casino automaton.
    MIN_BUILT_IN_EPISODES = 200_000
    MIN_SAMPLED_EPISODES = 4_000_000

cdef struct ShoeRecords:
    const uint32_t* next
    const uint32_t* end
    const Step* outcomes


@cython.internal
cdef class ShoeRollout(SimulatorRollout):
    """The base class. It uses the simulator until `prepare_tables` has set `automaton`."""

    cdef bytes initial_memory
    cdef Shoe* shoe  # in `initial_memory`; NULL if the run cannot use lockstep
    cdef Py_ssize_t max_shoe_rounds
    cdef ShoeLanes lanes
    cdef ShoeRollout first  # owns the two fields below; None in the first rollout itself
    cdef CardAutomaton automaton
    cdef uint32_t* thresholds

    cdef int configure(
        self, Rollout first, size_t shoe_offset, Py_ssize_t max_round_steps
    ) except -1:
        self.initial_memory = self.sampler.source.simulator.initial_memory
        self.first = None if first is self else <ShoeRollout?>first
        cdef Shoe* shoe = <Shoe*>(<char*>self.initial_memory + shoe_offset)
        cdef bint can_truncate = self.max_steps < max_round_steps
        if shoe.counting == NO_COUNT and shoe.size <= MAX_SHOE_SIZE and not can_truncate:
            self.shoe, self.max_shoe_rounds = shoe, shoe.cut // MIN_ROUND_CARDS + 1
            self.min_block_steps = MIN_SHOE_BLOCK_STEPS
            self.scratch_size = SHOE_LANES * (shoe.cut + shoe.size)
        return 0

    cdef int allocate_lanes(self) except -1 with gil:
        self.lanes = ShoeLanes()
        return self.lanes.allocate(self.shoe, &self.stream.generator)

    cdef int sample_slice(
        self, Py_ssize_t quota, double mean_length, EpisodeSlice* episode_slice
    ) except -1 nogil:
        cdef void* first = <void*>self if self.first is None else <void*>self.first
        if (
            (<ShoeRollout>first).automaton is None
            or quota < MIN_REPORTED_SHOES * self.max_shoe_rounds
        ):
            return SimulatorRollout.sample_slice(self, quota, mean_length, episode_slice)
        if self.lanes is None:
            self.allocate_lanes()
        cdef DealRequest* request = &self.lanes.request
        request.transitions = (<ShoeRollout>first).automaton.transitions
        request.decision_kind = (<ShoeRollout>first).automaton.decision_kind
        request.thresholds = (<ShoeRollout>first).thresholds
        request.action_table = &self.sampler.table
        self.lanes.deal()
        cdef ShoeRecords records
        cdef Py_ssize_t lane
        records.outcomes = (<ShoeRollout>first).automaton.outcomes
        episode_slice[0] = EpisodeSlice(self.scratch + self.scratch_size, EpisodeTotals(0, 0, 0, 0))
        for lane in range(SHOE_LANES):
            if episode_slice.totals.episodes + self.max_shoe_rounds > quota:
                break
            records.next = request.records + lane * request.record_stride
            records.end = request.records + request.record_ends[lane]
            self.prepend_steps(records, episode_slice)
        episode_slice.totals.steps = self.scratch + self.scratch_size - episode_slice.steps
        return poll_interrupt(&self.poller, episode_slice.totals.steps)

    cdef void prepend_steps(self, ShoeRecords records, EpisodeSlice* episode_slice) noexcept nogil:
        """Prepend the steps of one shoe's records to `episode_slice`, and add to its totals."""


@cython.final
cdef class BlackjackRollout(ShoeRollout):
    """Every step of Blackjack, under any strategy."""

    cdef Buffer threshold_buffer

    cdef int start(self, const uint64_t* seed, Rollout first) except -1:
        SimulatorRollout.start(self, seed, first)
        return self.configure(first, sizeof(BlackjackGame), BEST_TOTAL)

    cdef int prepare_tables(self, double episodes, double steps) except -1 nogil:
        cdef Py_ssize_t state, node
        cdef double probability
        if self.shoe == NULL or episodes < MIN_REPORTED_SHOES * self.max_shoe_rounds:
            return 0
        if self.automaton is None:
            with gil:
                self.automaton, self.threshold_buffer = get_blackjack_automaton(), Buffer()
            self.thresholds = <uint32_t*>self.threshold_buffer.reserve(
                MAX_BLACKJACK_NODES * sizeof(uint32_t)
            )
        for state in range(BLACKJACK_STATES):
            probability = self.sampler.get_probability(
                state * BLACKJACK_ACTIONS + 1, self.sampler.epsilon
            )
            node = (<BlackjackAutomaton>self.automaton).decision_nodes[state]
            self.thresholds[node] = <uint32_t>(min(probability, 1.0) * 2.0**31 + 0.5)
        return 0

    cdef void prepend_steps(self, ShoeRecords records, EpisodeSlice* episode_slice) noexcept nogil:
        cdef Step* step = episode_slice.steps
        cdef const Step* outcome
        cdef Py_ssize_t episode_count = 0
        cdef double reward = 0
        while records.next < records.end:
            outcome = &records.outcomes[
                (records.next[0] >> ACTION_NODE_SHIFT) * REWARD_CODES
                + get_outcome_code(records.next[0])
            ]
            step -= 1
            step[0] = outcome[0]
            episode_count += outcome.flags  # EPISODE_END or 0
            reward += outcome.reward
            records.next += 1
        episode_slice.steps = step
        episode_slice.totals.episodes += episode_count
        episode_slice.totals.reward += reward


@cython.final
cdef class CasinoRollout(ShoeRollout):
    """Casino Blackjack. A deterministic strategy's returns are reported as one step each."""

    cdef double episode_count  # in all batches so far

    cdef int start(self, const uint64_t* seed, Rollout first) except -1:
        SimulatorRollout.start(self, seed, first)
        return self.configure(first, sizeof(CasinoGame), MAX_HANDS * BEST_TOTAL)

    cdef int prepare_tables(self, double episodes, double steps) except -1 nogil:
        cdef double previous_count = self.episode_count
        self.episode_count += episodes
        if self.shoe == NULL:
            return 0
        if previous_count < MIN_BUILT_IN_EPISODES <= self.episode_count:
            if self.sampler.fixed and self.sampler.returns_only:
                with gil:
                    self.automaton = get_casino_automaton(
                        &self.get_game().rules, self.tabulate_actions()
                    )
        if previous_count < MIN_SAMPLED_EPISODES <= self.episode_count and self.automaton is None:
            with gil:
                self.automaton = get_casino_automaton(&self.get_game().rules, None)
        return 0

    cdef inline const CasinoGame* get_game(self) noexcept nogil:
        return <const CasinoGame*>self.shoe - 1

    cdef bytes tabulate_actions(self):
        """Return the strategy's action in each state, or RANDOM_ACTION."""
        cdef Py_ssize_t pair, state_count = self.sampler.state_count
        cdef bytearray actions = bytearray([RANDOM_ACTION]) * state_count
        for pair in range(state_count * CASINO_ACTIONS):
            if self.sampler.get_probability(pair, 0) == 1 and self.sampler.space.legal[pair]:
                actions[pair // CASINO_ACTIONS] = pair % CASINO_ACTIONS
        return bytes(actions)

    cdef void prepend_steps(self, ShoeRecords records, EpisodeSlice* episode_slice) noexcept nogil:
        if self.lanes.request.decision_kind == BUILT_IN:
            prepend_returns(records, episode_slice)
        else:
            prepend_casino_steps(self.get_game(), records, episode_slice)


cdef inline double sum_split_payoffs(
    const Step* outcomes, const uint32_t* hands, Py_ssize_t hand_count, uint32_t last_record
) noexcept nogil:
    """Return the payoff of the records `hands` against the dealer's result in `last_record`."""
    cdef Py_ssize_t k, dealer_result = get_outcome_code(last_record) % DEALER_RESULTS
    cdef double payoff = 0
    for k in range(hand_count):
        payoff += outcomes[get_outcome_code(hands[k]) + dealer_result].reward
    return payoff


cdef inline void prepend_returns(ShoeRecords records, EpisodeSlice* episode_slice) noexcept nogil:
    cdef Step* step = episode_slice.steps
    cdef const uint32_t* hands
    cdef double reward = 0
    while records.next < records.end:
        hands = records.next
        while unlikely(not records.next[0] & ENDS_ROUND):
            records.next += 1
        step -= 1
        step[0] = records.outcomes[get_outcome_code(records.next[0])]
        if unlikely(hands < records.next):
            step.reward += sum_split_payoffs(
                records.outcomes, hands, records.next - hands, records.next[0]
            )
        reward += step.reward
        records.next += 1
    episode_slice.totals.episodes += episode_slice.steps - step
    episode_slice.totals.reward += reward
    episode_slice.steps = step


cdef inline void prepend_casino_steps(
    const CasinoGame* game, ShoeRecords records, EpisodeSlice* episode_slice
) noexcept nogil:
    """A pair record begins a step, and an outcome record sets its reward as the simulator does."""
    cdef Step* step = episode_slice.steps
    cdef Step continuing = Step(0, 0, 0)
    cdef const Step* outcomes[2]
    cdef uint32_t[MAX_HANDS] hands
    cdef uint32_t record, has_outcome, pair = 0
    cdef Py_ssize_t hand_count = 0
    cdef double paid = 0, expected = 0
    outcomes[0] = &continuing
    while records.next < records.end:
        record, has_outcome = records.next[0], records.next[0] & HAS_OUTCOME
        records.next += 1
        # Selecting by index and mask avoids a branch on `has_outcome`, which is unpredictable.
        step -= 1 - has_outcome
        pair ^= (pair ^ record >> OUTCOME_SHIFT) & (has_outcome - 1)
        outcomes[1] = &records.outcomes[get_outcome_code(record)]
        step[0] = outcomes[has_outcome][0]
        step.pair = pair
        if likely((hand_count == 0) & (record & (HAS_OUTCOME | ENDS_ROUND) != HAS_OUTCOME)):
            continue
        if not has_outcome:
            paid = expected
        elif record & ENDS_ROUND:
            step.reward += sum_split_payoffs(records.outcomes, hands, hand_count, record) - paid
            hand_count, paid, expected = 0, 0, 0
        else:
            hands[hand_count] = record
            hand_count += 1
            expected += get_expected_payoff(
                game,
                decode_hand(get_outcome_code(record)),
                pair // CASINO_ACTIONS % CARD_VALUES + 1,
            )
            step.reward, step.flags = expected - paid, 0
    add_totals(&episode_slice.totals, compute_totals(step, episode_slice.steps - step).totals)
    episode_slice.steps = step
