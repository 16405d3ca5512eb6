"""Cards, hand values and shoes, and the random numbers that shuffle and deal them."""

# A multiset of cards as four bit fields, so that integer addition is multiset union. From the
# lowest bit: hard total (an ace is 1), number of aces, number of cards, signed Hi-Lo count.
ctypedef int32_t Cards

cdef enum:
    ACES_SHIFT = 6
    CARDS_SHIFT = 11
    HI_LO_SHIFT = 16

cdef enum:
    ACE = 1
    CARD_VALUES = 10
    RANKS = 13
    DECK_SIZE = 52
    LOOK_AHEAD = 4  # cards that may be read beyond the last one dealt
    SHUFFLE_BATCH = 16 * GENERATORS

cpdef enum BlackjackConstant:
    PLAYER_DRAWS_TO = 12
    DEALER_DRAWS_TO = 17
    BEST_TOTAL = 21
    MAX_TRUE_COUNT = 5

cpdef enum Counting:
    NO_COUNT
    LIVE_COUNT
    COUNT_AT_DEAL

cdef struct HandValue:
    uint8_t total
    uint8_t usable_ace
    uint8_t bust
    uint8_t natural

# In memory, this struct is followed by `size` cards and LOOK_AHEAD spare entries.
cdef struct Shoe:
    bint infinite  # cards are drawn with replacement
    int32_t size
    int32_t cut  # the shoe is shuffled before a round if dealt >= cut
    int32_t max_depth  # the number of cards that `shuffle` selects
    int32_t end  # the undealt cards are [dealt, end); below `size` while discards are dealt
    int32_t dealt
    int32_t round_start  # the value of `dealt` when the round began
    int32_t running_count
    Counting counting
    int32_t count_index  # the observed true count plus MAX_TRUE_COUNT; 0 with NO_COUNT

cdef HandValue hand_values[1 << HI_LO_SHIFT]

cdef enum:
    INFINITE_SHOE_SIZE = 4 * DECK_SIZE  # cards of the infinite deck that `shuffle` draws at once
    MAX_DECKS = 100_000  # keeps running_count * DECK_SIZE within 32 bits


cdef inline Cards make_card(int rank) noexcept nogil:
    """Rank 1 is the ace, and rank 13 the king."""
    cdef int hi_lo = (2 <= rank <= 6) - (rank == ACE or rank >= 10)
    cdef int is_ace = rank == ACE
    return min(rank, 10) + (is_ace << ACES_SHIFT) + (1 << CARDS_SHIFT) + hi_lo * (1 << HI_LO_SHIFT)


cdef inline int get_hard_total(Cards cards) noexcept nogil:
    return cards & ((1 << ACES_SHIFT) - 1)


cdef inline int count_cards(Cards cards) noexcept nogil:
    return <uint16_t>cards >> CARDS_SHIFT


cdef inline const HandValue* get_hand_value(Cards hand) noexcept nogil:
    return &hand_values[<uint16_t>hand]


cdef inline bint must_draw(Cards hand, int target, bint hits_soft_target) noexcept nogil:
    """Whether `hand` is below `target`, or is a soft `target` and `hits_soft_target` is set."""
    cdef const HandValue* value = get_hand_value(hand)
    return value.total < target + (hits_soft_target & value.usable_ace)


cdef inline int compare_totals(int total, int dealer_total) noexcept nogil:
    """Return 1, 0 or -1 for a player's win, tie or loss. If both bust, the player loses."""
    total = total if total <= BEST_TOTAL else -1
    dealer_total *= dealer_total <= BEST_TOTAL
    return (total > dealer_total) - (total < dealer_total)


cdef inline uint64_t scale_random(uint32_t word, uint32_t bound) noexcept nogil:
    """Map a uniform `word` to a uniform integer below `bound`."""
    return <uint64_t>word * bound >> 32


cdef inline Cards* get_cards(Shoe* shoe) noexcept nogil:
    return <Cards*>(shoe + 1)


cdef inline const Cards* get_next_cards(Shoe* shoe) noexcept nogil:
    return get_cards(shoe) + shoe.dealt


cdef inline void remove_cards(Shoe* shoe, Cards cards) noexcept nogil:
    """Advance past `cards`, which must be the next cards of the shoe."""
    shoe.dealt += count_cards(cards)
    shoe.running_count += cards >> HI_LO_SHIFT


cdef inline void update_count(Shoe* shoe, Cards hidden) noexcept nogil:
    """Set `count_index` from the Hi-Lo count per unseen deck. `hidden` is dealt but unseen."""
    cdef int limit = MAX_TRUE_COUNT, unseen = shoe.end - shoe.dealt + count_cards(hidden)
    cdef int true_count = (shoe.running_count - (hidden >> HI_LO_SHIFT)) * DECK_SIZE // unseen
    shoe.count_index = max(-limit, min(true_count, limit)) + limit


cdef inline bint begin_round(Shoe* shoe) noexcept nogil:
    """Return all cards to the shoe if the cut card was reached, and return whether it was."""
    cdef bint needs_shuffle = shoe.dealt >= shoe.cut or shoe.end < shoe.size
    if needs_shuffle:
        shoe.dealt, shoe.running_count, shoe.end = 0, 0, shoe.size
    if shoe.counting == COUNT_AT_DEAL:
        update_count(shoe, 0)
    shoe.round_start = shoe.dealt
    return needs_shuffle


cdef inline void select_card(
    Cards* cards, uint32_t word, uint32_t card_count, bint infinite
) noexcept nogil:
    """One Fisher-Yates step: move a random one of `card_count` cards to cards[0]."""
    cdef uint64_t index = scale_random(word, RANKS if infinite else card_count)
    if infinite:
        cards[0] = make_card(1 + <int>index)
    else:
        cards[0], cards[index] = cards[index], cards[0]


cdef inline void shuffle(Shoe* shoe, GeneratorState* stream) noexcept nogil:
    """Shuffle the first `max_depth` cards, so that a game can read ahead of `dealt`."""
    cdef uint64_t words[SHUFFLE_BATCH]
    cdef Cards* cards = get_cards(shoe)
    cdef Cards* end = cards + shoe.max_depth
    cdef uint32_t card_count = shoe.size
    cdef bint infinite = shoe.infinite
    cdef Py_ssize_t word_count, k
    while cards < end:
        word_count = min(<Py_ssize_t>SHUFFLE_BATCH, (end - cards + 1) // 2)
        fill_words(stream, words, word_count)
        for k in range(word_count):
            select_card(cards, words[k] >> 32, card_count, infinite)
            select_card(cards + 1, <uint32_t>words[k], card_count - 1, infinite)
            cards, card_count = cards + 2, card_count - 2


cdef inline Cards deal_card(Shoe* shoe, GeneratorState* stream) noexcept nogil:
    """Deal a random undealt card. A game that deals this way never calls `shuffle`."""
    cdef uint32_t word = draw_word(stream) >> 32
    if shoe.infinite:  # the first RANKS cards are one of each rank
        return get_cards(shoe)[scale_random(word, RANKS)]
    cdef Cards* card = get_cards(shoe) + shoe.dealt
    select_card(card, word, shoe.end - shoe.dealt, False)
    remove_cards(shoe, card[0])
    if shoe.dealt == shoe.end:
        recycle_discards(shoe)
    return card[0]


cdef void tabulate_hand_values() noexcept:
    cdef Cards hand
    cdef bint has_ace, usable_ace
    cdef int total
    for hand in range(1 << HI_LO_SHIFT):
        has_ace = (hand & ((1 << CARDS_SHIFT) - 1)) >> ACES_SHIFT > 0
        usable_ace = has_ace and get_hard_total(hand) + 10 <= BEST_TOTAL
        total = get_hard_total(hand) + 10 * usable_ace
        hand_values[hand] = HandValue(
            total=total,
            usable_ace=usable_ace,
            bust=total > BEST_TOTAL,
            natural=total == BEST_TOTAL and count_cards(hand) == 2,
        )


tabulate_hand_values()


def get_card(int rank):
    """Return the card of a `rank` from 1 (ace) to 13 (king). A hand is the sum of its cards."""
    return make_card(rank)


def describe_hand(Cards hand):
    """Return (total, usable_ace, natural)."""
    cdef const HandValue* value = get_hand_value(hand)
    return value.total, bool(value.usable_ace), bool(value.natural)


def needs_card(Cards hand, uint8_t target, bint hits_soft_target):
    """Return whether a hand that draws to `target` takes another card."""
    return must_draw(hand, target, hits_soft_target)


cdef int compute_max_game_cards(int cards_per_rank) noexcept:
    """Bound the cards in a game with no splits: the lowest that finish neither hand, plus one."""
    cdef int capacity = BEST_TOTAL + DEALER_DRAWS_TO - 1, card_count = 1, rank, taken
    for rank in range(1, 10):
        taken = min(cards_per_rank, capacity // rank)
        card_count += taken
        capacity -= taken * rank
    return card_count


cdef bytes create_shoe(int decks, double penetration, Counting counting, bint reserves_cards):
    """Return the memory of a shoe. `decks` is 0 for the infinite deck.

    If `reserves_cards`, the cut is early enough that a game with no splits never empties the shoe.
    """
    if not (0 <= decks <= MAX_DECKS and 0 <= penetration <= 1):
        raise ValueError(f"cannot create a shoe with decks={decks} and penetration={penetration}")
    cdef int index, size = decks * DECK_SIZE if decks else INFINITE_SHOE_SIZE
    cdef int reserve = compute_max_game_cards(size // RANKS if decks else size) * reserves_cards
    cdef int cut = min(<int>(penetration * size), size - reserve)
    cdef bytearray memory = bytearray(sizeof(Shoe) + (size + LOOK_AHEAD) * sizeof(Cards))
    cdef Shoe* shoe = <Shoe*><char*>memory
    shoe.infinite, shoe.counting = decks == 0, counting
    shoe.size = shoe.end = shoe.dealt = size
    shoe.cut, shoe.max_depth = cut, cut + reserve
    for index in range(size):
        get_cards(shoe)[index] = make_card(1 + index % RANKS)
    return bytes(memory)


cdef void recycle_discards(Shoe* shoe) noexcept nogil:
    """Continue a round that emptied the shoe with the cards of earlier rounds."""
    cdef int index
    shoe.dealt, shoe.end, shoe.running_count = 0, shoe.round_start, 0
    for index in range(shoe.end, shoe.size):
        shoe.running_count += get_cards(shoe)[index] >> HI_LO_SHIFT


def read_shoe(const uint8_t[::1] memory not None, uint16_t decks):
    """Return the values of the dealt and the undealt cards of the shoe at the end of `memory`."""
    cdef Py_ssize_t index, size = decks * DECK_SIZE
    cdef Py_ssize_t offset = memory.shape[0] - sizeof(Shoe) - (size + LOOK_AHEAD) * sizeof(Cards)
    if offset < 0 or offset % sizeof(Cards):
        raise ValueError(f"memory of {memory.shape[0]} bytes holds no shoe with decks={decks}")
    cdef Shoe* shoe = <Shoe*>&memory[offset]
    values = [get_hard_total(get_cards(shoe)[index]) for index in range(size)]
    return values[shoe.end:] + values[:shoe.dealt], values[shoe.dealt:shoe.end]
