"""Blackjack by the rules of Sutton and Barto's Example 5.1, as a compiled simulator."""

cdef enum:
    BLACKJACK_ACTIONS = 2  # 0 sticks and 1 hits
    BLACKJACK_STATES = 21 * CARD_VALUES  # hard 12 to 21, soft 12 to 21 and the natural, by upcard

cdef struct BlackjackGame:  # the simulator's memory; a Shoe follows it
    Cards start_hand  # 0 if the initial state is dealt
    Cards start_upcard
    Cards hand
    Cards upcard


cdef inline int get_state_index(Cards hand, Cards upcard) noexcept nogil:
    cdef const HandValue* value = get_hand_value(hand)
    cdef int hand_index = value.total - PLAYER_DRAWS_TO + 10 * value.usable_ace + value.natural
    return hand_index * CARD_VALUES + get_hard_total(upcard) - 1


cdef inline int compute_payoff(Cards hand, Cards dealer) noexcept nogil:
    """The reward of a finished game. A natural beats any dealer hand but a natural."""
    cdef int payoff = compare_totals(get_hand_value(hand).total, get_hand_value(dealer).total)
    return payoff | (get_hand_value(hand).natural > get_hand_value(dealer).natural)


cdef inline Cards draw_to_total(int target, Cards hand, const Cards* cards) noexcept nogil:
    """Return the prefix of `cards` that brings `hand`, which is below `target`, up to it.

    A branch for each card is often mispredicted, so LOOK_AHEAD cards are added under a mask.
    """
    cdef Cards drawn = 0
    cdef int k, draw_mask = -1
    while draw_mask:
        for k in range(LOOK_AHEAD):
            drawn += cards[k] & draw_mask
            hand += cards[k]
            draw_mask &= -<int>must_draw(hand, target, False)
        cards += LOOK_AHEAD
    return drawn


cdef inline int64_t observe_state(BlackjackGame* game, Shoe* shoe) noexcept nogil:
    if shoe.counting == LIVE_COUNT:
        update_count(shoe, 0)
    return shoe.count_index * BLACKJACK_STATES + get_state_index(game.hand, game.upcard)


cdef int64_t reset_blackjack(void* memory, BitGenerator* random) noexcept nogil:
    cdef BlackjackGame* game = <BlackjackGame*>memory
    cdef Shoe* shoe = <Shoe*>(game + 1)
    cdef const Cards* cards
    if begin_round(shoe):
        shuffle(shoe, <GeneratorState*>random.state)
    if game.start_hand:
        game.upcard, game.hand = game.start_upcard, game.start_hand
    else:
        cards = get_next_cards(shoe)
        game.upcard, game.hand = cards[0], draw_to_total(PLAYER_DRAWS_TO, 0, cards + 1)
        remove_cards(shoe, game.upcard + game.hand)
    return observe_state(game, shoe)


cdef int64_t step_blackjack(
    int64_t _state, int64_t hit, void* memory, BitGenerator* _random, double* reward, int32_t* ended
) noexcept nogil:
    cdef BlackjackGame* game = <BlackjackGame*>memory
    cdef Shoe* shoe = <Shoe*>(game + 1)
    # Computing both actions and masking one is faster than a mispredicted branch on `hit`.
    cdef const Cards* cards = get_next_cards(shoe)
    cdef Cards dealer_cards = draw_to_total(DEALER_DRAWS_TO, game.upcard, cards)
    cdef int hit_mask = -<int>hit
    game.hand += cards[0] & hit_mask
    remove_cards(shoe, (cards[0] & hit_mask) + (dealer_cards & ~hit_mask))
    cdef int terminated = (1 - hit) | get_hand_value(game.hand).bust
    reward[0] = compute_payoff(game.hand, game.upcard + dealer_cards) * terminated
    ended[0] = terminated
    return observe_state(game, shoe)


def get_addresses():
    """Return the addresses of the simulator's reset and step functions."""
    return <uintptr_t><ResetFunction>reset_blackjack, <uintptr_t><StepFunction>step_blackjack


def compute_reward(Cards hand, Cards dealer):
    """Return the reward of a game that ends with these hands."""
    return compute_payoff(hand, dealer)


def create_memory(int decks, double penetration, Counting counting, Cards hand, Cards upcard):
    """Return the simulator's initial memory.

    `decks` is 0 for the infinite deck, and `hand` is 0 if the initial state is dealt.
    """
    cdef BlackjackGame game = BlackjackGame(hand, upcard, 0, 0)
    return (<char*>&game)[:sizeof(game)] + create_shoe(decks, penetration, counting, True)
