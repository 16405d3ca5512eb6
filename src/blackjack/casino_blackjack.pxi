"""Casino Blackjack as a compiled simulator.

A split hand that finishes before the last one is paid its expected payoff at once, and the last
step pays the remainder of the round's actual payoff. The return is therefore exact, the rewards
do not reveal the dealer's cards, and the state need not record finished hands to be Markov.
"""

cpdef enum CasinoConstant:
    MAX_HANDS = 8  # so that one round cannot use a whole deck

cdef enum CasinoAction:
    STAND
    HIT
    DOUBLE
    SPLIT
    SURRENDER

cdef enum:
    CASINO_ACTIONS = 5
    LOW_TOTAL = DEALER_DRAWS_TO - 1  # every finished total up to this has the same payoff
    BUST_TOTAL = BEST_TOTAL + 1
    NATURAL_TOTAL = BEST_TOTAL + 2  # stands for a dealer's natural
    # A slot encodes a state without its upcard and count: see `get_state_slot`.
    HAND_SLOTS = 3 * 32
    SPLIT_SLOTS = 1 + CARD_VALUES * (MAX_HANDS * (MAX_HANDS + 1) // 2 - 1)

cdef enum Phase:  # the phases before DECISION need a card
    DEALER_OPENING  # the upcard, and the hole card if the dealer peeks
    PLAYER_OPENING
    PLAYER_DRAWING
    DEALER_DRAWING
    DECISION
    ROUND_OVER

cdef enum Wager:
    SINGLE_BET
    DOUBLE_BET
    SURRENDERED_BET
    NATURAL_BET

cdef struct CasinoRules:
    double blackjack_payout
    int32_t max_hands
    bint hit_soft_17
    bint double_after_split
    bint late_surrender
    bint peek

cdef struct FinishedHand:
    int32_t total  # from LOW_TOTAL to BUST_TOTAL, or 0 for no hand
    int32_t wager

cdef struct Round:
    Cards hand  # the player's current hand
    Cards dealer
    int32_t phase
    int32_t upcard
    int32_t wager
    int32_t pair  # the card value, if `hand` may be split
    int32_t split_card  # the value of the pair that was split, or 0
    int32_t split_count
    int32_t waiting_hands  # split hands that have one card so far
    int32_t has_live_hand  # whether the payoff of a finished hand depends on the dealer's draws
    FinishedHand finished  # set when a hand finishes; the caller clears it

cdef struct StateTable:  # numbers the reachable slots consecutively
    Py_ssize_t count
    uint16_t indices[SPLIT_SLOTS * HAND_SLOTS]  # by slot
    uint8_t action_masks[SPLIT_SLOTS * HAND_SLOTS]  # by index

cdef struct CasinoGame:  # the simulator's memory; a Shoe follows it
    CasinoRules rules
    double expected_payoffs[CARD_VALUES][BUST_TOTAL - LOW_TOTAL + 1]  # by upcard and total
    Round round
    FinishedHand finished_hands[MAX_HANDS]
    int32_t finished_count
    double paid  # the sum of this round's rewards so far

# By max_hands, double_after_split and late_surrender. They are not in the simulator's memory,
# which must be cheap to copy. `create_casino_memory` fills one, always with the same values.
cdef StateTable state_tables[MAX_HANDS][2][2]

cdef double PAYOFF_RESOLUTION = 2.0**-20  # a power of two, so that rewards sum with no rounding


cdef inline Round make_round() noexcept nogil:
    return Round(0, 0, DEALER_OPENING, 0, SINGLE_BET, 0, 0, 0, 0, False, FinishedHand(0, 0))


cdef inline bint is_settled(const Round* round) noexcept nogil:
    """Whether either side has a natural, at a decision. The dealer's is known only by a peek."""
    cdef bint has_natural = get_hand_value(round.hand).natural & (round.split_count == 0)
    return has_natural | get_hand_value(round.dealer).natural


cdef inline int get_action_mask(const CasinoRules* rules, const Round* round) noexcept nogil:
    """Return the legal actions at a decision, one bit each."""
    cdef bint has_two_cards = count_cards(round.hand) == 2, is_unsplit = round.split_count == 0
    if is_settled(round):
        return 1 << STAND
    return (
        1 << STAND
        | 1 << HIT
        | (has_two_cards & (is_unsplit | rules.double_after_split)) << DOUBLE
        | (round.pair != 0) << SPLIT
        | (has_two_cards & is_unsplit & rules.late_surrender) << SURRENDER
    )


cdef inline int get_state_slot(const CasinoRules* rules, const Round* round) noexcept nogil:
    """Encode the split fields and the hand at a decision. A settled round has slot 0."""
    cdef const HandValue* value = get_hand_value(round.hand)
    cdef int mask = get_action_mask(rules, round)
    cdef int option_index = 2 if round.pair else mask >> DOUBLE & 1
    cdef int hand_slot = 32 * option_index + value.total + 10 * value.usable_ace
    cdef int progress = round.split_count * (round.split_count + 1) // 2 + round.waiting_hands
    cdef int split_slot = max(progress - 1, 0) * CARD_VALUES + round.split_card
    return 0 if mask == 1 << STAND else split_slot * HAND_SLOTS + hand_slot


cdef inline int get_casino_state_index(
    const StateTable* table, const CasinoRules* rules, const Round* round
) noexcept nogil:
    return table.indices[get_state_slot(rules, round)] * CARD_VALUES + round.upcard - 1


cdef inline void continue_dealer(const CasinoRules* rules, Round* round) noexcept nogil:
    cdef bint draws = must_draw(round.dealer, DEALER_DRAWS_TO, rules.hit_soft_17)
    cdef bint needs_card = (count_cards(round.dealer) < 2) | (round.has_live_hand & draws)
    round.phase = DEALER_DRAWING if needs_card else ROUND_OVER


cdef inline void start_split_hand(Round* round) noexcept nogil:
    round.hand, round.wager, round.phase = make_card(round.split_card), SINGLE_BET, PLAYER_DRAWING


cdef inline int clip_total(int total) noexcept nogil:
    return max(<int>LOW_TOTAL, min(total, <int>BUST_TOTAL))


cdef inline void finish_hand(const CasinoRules* rules, Round* round) noexcept nogil:
    cdef const HandValue* value = get_hand_value(round.hand)
    round.finished = FinishedHand(clip_total(value.total), round.wager)
    round.has_live_hand |= (round.wager <= DOUBLE_BET) & (1 - value.bust)
    if round.waiting_hands:
        round.waiting_hands -= 1
        start_split_hand(round)
    else:
        continue_dealer(rules, round)


cdef inline void receive_card(const CasinoRules* rules, Round* round, Cards card) noexcept nogil:
    """Give `card` to the side that needs one."""
    cdef int value = get_hard_total(card)
    if round.phase == DEALER_OPENING:
        round.dealer += card
        if round.upcard or not (rules.peek & ((value == ACE) | (value == 10))):
            round.phase = PLAYER_OPENING
        round.upcard = round.upcard or value
    elif round.phase == DEALER_DRAWING:
        round.dealer += card
        continue_dealer(rules, round)
    else:
        round.pair = value * ((round.hand == card) & (round.split_count + 1 < rules.max_hands))
        round.hand += card
        if round.phase == PLAYER_OPENING:
            round.phase = DECISION if count_cards(round.hand) == 2 else PLAYER_OPENING
        elif (
            (get_hand_value(round.hand).total >= BEST_TOTAL)
            | (round.wager == DOUBLE_BET)
            | (round.split_card == ACE)
        ):
            finish_hand(rules, round)
        else:
            round.phase = DECISION


cdef inline void apply_action(const CasinoRules* rules, Round* round, int action) noexcept nogil:
    """Take a legal `action` at a decision."""
    if action == HIT or action == DOUBLE:
        round.wager, round.phase = DOUBLE_BET if action == DOUBLE else SINGLE_BET, PLAYER_DRAWING
    elif action == SPLIT:
        round.split_card = round.pair
        round.split_count += 1
        round.waiting_hands += 1
        start_split_hand(round)
    else:
        if action == SURRENDER:
            round.wager = SURRENDERED_BET
        elif get_hand_value(round.hand).natural:
            round.wager = NATURAL_BET
        finish_hand(rules, round)


cdef inline int get_dealer_total(Cards dealer) noexcept nogil:
    """Return the dealer's result, from LOW_TOTAL to NATURAL_TOTAL."""
    cdef const HandValue* value = get_hand_value(dealer)
    return NATURAL_TOTAL if value.natural else clip_total(value.total)


cdef inline double compute_hand_payoff(
    const CasinoRules* rules, FinishedHand hand, int dealer_total
) noexcept nogil:
    """Return the payoff of `hand` in initial bets."""
    cdef int bet = 1 + (hand.wager == DOUBLE_BET)
    if dealer_total == NATURAL_TOTAL:
        return 0 if hand.wager == NATURAL_BET else -bet
    if hand.wager > DOUBLE_BET:
        return rules.blackjack_payout if hand.wager == NATURAL_BET else -0.5
    return bet * compare_totals(hand.total, dealer_total)


cdef inline double get_expected_payoff(
    const CasinoGame* game, FinishedHand hand, int upcard
) noexcept nogil:
    """Return the amount that a split hand is paid before the dealer plays."""
    cdef int bet = 1 + (hand.wager == DOUBLE_BET)
    return bet * game.expected_payoffs[upcard - 1][hand.total - LOW_TOTAL]


cdef const StateTable* get_state_table(const CasinoRules* rules) noexcept nogil:
    return &state_tables[rules.max_hands - 1][rules.double_after_split][rules.late_surrender]


cdef inline void deal_phase(
    CasinoGame* game, Round* round, int phase, BitGenerator* random
) noexcept nogil:
    """Deal for as long as the round is in `phase`, and record each hand that finishes."""
    while round.phase == phase:
        receive_card(
            &game.rules, round, deal_card(<Shoe*>(game + 1), <GeneratorState*>random.state)
        )
        record_finished_hand(game, round)


cdef inline void record_finished_hand(CasinoGame* game, Round* round) noexcept nogil:
    if round.finished.total:
        game.finished_hands[game.finished_count] = round.finished
        game.finished_count += 1
        round.finished.total = 0


cdef inline int64_t save_decision(CasinoGame* game, const Round* round) noexcept nogil:
    """Store `round` in `game`, and return its state index."""
    cdef const StateTable* table = get_state_table(&game.rules)
    cdef Shoe* shoe = <Shoe*>(game + 1)
    game.round = round[0]
    if shoe.counting == LIVE_COUNT:
        update_count(shoe, round.dealer - make_card(round.upcard))
    return shoe.count_index * table.count * CARD_VALUES + get_casino_state_index(
        table, &game.rules, round
    )


cdef int64_t reset_casino(void* memory, BitGenerator* random) noexcept nogil:
    cdef CasinoGame* game = <CasinoGame*>memory
    cdef Round round = make_round()  # a local variable stays in registers
    game.finished_count, game.paid = 0, 0
    begin_round(<Shoe*>(game + 1))
    deal_phase(game, &round, DEALER_OPENING, random)
    deal_phase(game, &round, PLAYER_OPENING, random)
    return save_decision(game, &round)


cdef int64_t step_casino(
    int64_t state,
    int64_t action,
    void* memory,
    BitGenerator* random,
    double* reward,
    int32_t* ended,
) noexcept nogil:
    cdef CasinoGame* game = <CasinoGame*>memory
    cdef Round round = game.round
    cdef FinishedHand hand
    cdef double payoff = 0
    cdef int k
    apply_action(&game.rules, &round, action)
    record_finished_hand(game, &round)
    deal_phase(game, &round, PLAYER_DRAWING, random)
    if round.phase == DECISION:
        for k in range(game.finished_count):
            payoff += get_expected_payoff(game, game.finished_hands[k], round.upcard)
        state = save_decision(game, &round)
    else:
        deal_phase(game, &round, DEALER_DRAWING, random)
        for k in range(game.finished_count):
            hand = game.finished_hands[k]
            payoff += compute_hand_payoff(&game.rules, hand, get_dealer_total(round.dealer))
    reward[0], ended[0], game.paid = payoff - game.paid, round.phase == ROUND_OVER, payoff
    return state


cdef int32_t is_legal(int64_t state, int64_t action, void* memory) noexcept nogil:
    cdef const StateTable* table = get_state_table(&(<CasinoGame*>memory).rules)
    return table.action_masks[state // CARD_VALUES % table.count] >> action & 1


cdef int collect_states(const CasinoRules* rules, Round round, dict states) except -1:
    """Add the decisions reachable from `round` to `states`, as slot -> (action mask, label)."""
    cdef Round successor
    cdef int k, mask
    if round.phase in (PLAYER_OPENING, PLAYER_DRAWING):
        for k in range(CARD_VALUES):
            successor = round
            receive_card(rules, &successor, make_card(k + 1))
            collect_states(rules, successor, states)
    elif round.phase == DECISION and get_state_slot(rules, &round) not in states:
        mask = get_action_mask(rules, &round)
        states[get_state_slot(rules, &round)] = mask, (
            get_hand_value(round.hand).total,
            bool(get_hand_value(round.hand).usable_ace),
            round.pair,
            bool(mask >> DOUBLE & 1),
            bool(mask >> SURRENDER & 1),
            round.split_card,
            round.split_count,
            round.waiting_hands,
        )
        for k in range(CASINO_ACTIONS):
            if mask >> k & 1:
                successor = round
                apply_action(rules, &successor, k)
                collect_states(rules, successor, states)
    return 0


cdef list fill_state_table(const CasinoRules* rules):
    """Fill the state table of `rules`, and return the label of each index, without the upcard."""
    cdef StateTable* table = <StateTable*>get_state_table(rules)
    cdef Round round = make_round()
    receive_card(rules, &round, make_card(2))  # every upcard leads to the same hands
    states, labels = {}, []
    collect_states(rules, round, states)
    for index, (slot, (mask, label)) in enumerate(sorted(states.items())):
        table.indices[slot], table.action_masks[index] = index, mask
        labels.append(label)
    table.count = len(labels)
    return labels


def get_casino_addresses():
    """Return the addresses of the simulator's reset, step and is_legal functions."""
    return (
        <uintptr_t><ResetFunction>reset_casino,
        <uintptr_t><StepFunction>step_casino,
        <uintptr_t><IsLegalFunction>is_legal,
    )


def create_casino_memory(
    int decks, double penetration, Counting counting, CasinoRules rules, dealer_hands
):
    """Return the simulator's initial memory, and the labels of the states without the upcard.

    `decks` is 0 for the infinite deck. `dealer_hands[upcard - 1]` maps each final hand of the
    dealer to its probability, given that the player has a decision.
    """
    cdef CasinoGame game
    cdef int k, total
    cdef double payoff, probability
    if not 1 <= rules.max_hands <= MAX_HANDS:
        raise ValueError(f"max_hands must be from 1 to {MAX_HANDS}, got {rules.max_hands}")
    memset(&game, 0, sizeof(game))
    game.rules = rules
    for k, hands in zip(range(CARD_VALUES), dealer_hands, strict=True):
        for total in range(LOW_TOTAL, BUST_TOTAL + 1):
            payoff = 0
            for dealer, probability in hands.items():
                payoff += probability * compute_hand_payoff(
                    &rules, FinishedHand(total, SINGLE_BET), get_dealer_total(dealer)
                )
            game.expected_payoffs[k][total - LOW_TOTAL] = (
                round(payoff / PAYOFF_RESOLUTION) * PAYOFF_RESOLUTION
            )
    shoe = create_shoe(decks, penetration, counting, False)
    return (<char*>&game)[:sizeof(game)] + shoe, fill_state_table(&rules)
