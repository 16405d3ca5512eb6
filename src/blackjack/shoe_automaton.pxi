"""The Blackjack games as finite automata that consume one card per transition.

Each table is built by breadth-first search over the rule functions that the simulators use.
"""

# A transition is 32 bits. From the lowest: three flags, an outcome code, and the next node.
cdef enum:
    HAS_OUTCOME = 1
    ENDS_ROUND = 2
    IS_DECISION = 4
    OUTCOME_SHIFT = 3
    NODE_SHIFT = 11
    OUTCOME_CODES = 1 << (NODE_SHIFT - OUTCOME_SHIFT)

cdef enum:
    IDLE_NODE = 0  # absorbs every card, with no outcome
    START_NODE = 1
    STATE_COLUMN = CASINO_ACTIONS  # after the actions of a SAMPLED decision: its state, as a node
    MAX_BLACKJACK_NODES = 1024
    REWARD_CODES = 4  # in Blackjack: the game continues, or ends with a reward of -1, 0 or 1
    DEALER_RESULTS = 8  # a casino outcome code is hand * DEALER_RESULTS + dealer's result
    RANDOM_ACTION = 255  # marks a state in which the strategy is not deterministic

cdef enum DecisionKind:
    BUILT_IN  # the transitions include the actions
    BINARY  # a decision leads to the node of action 0, and the next node is that of action 1
    SAMPLED  # a decision leads to a node whose transitions are by action

cdef struct BlackjackNode:
    Cards hand
    Cards dealer
    int phase

cdef enum:
    MAX_NODES = 1 << 20  # bounds the time and memory of a search
    ROUND_END = HAS_OUTCOME | ENDS_ROUND | START_NODE << NODE_SHIFT
    NO_TRANSITION = 0  # the automaton cannot represent the game from here

cdef enum BlackjackPhase:
    STICKING  # the first two are the actions
    HITTING
    DEALING
    RESOLVING  # the dealer has at least two cards


cdef inline uint32_t get_outcome_code(uint32_t transition) noexcept nogil:
    return (transition >> OUTCOME_SHIFT) % OUTCOME_CODES


cdef inline uint32_t encode_outcome(FinishedHand hand, int dealer_total) noexcept nogil:
    cdef int hand_index = hand.wager * DEALER_RESULTS + hand.total - LOW_TOTAL
    return hand_index * DEALER_RESULTS + dealer_total - LOW_TOTAL


cdef inline FinishedHand decode_hand(uint32_t code) noexcept nogil:
    cdef int hand_index = code // DEALER_RESULTS
    return FinishedHand(LOW_TOTAL + hand_index % DEALER_RESULTS, hand_index // DEALER_RESULTS)


@cython.internal
cdef class CardAutomaton:
    """A transition table, and the `Step` of each outcome."""

    cdef DecisionKind decision_kind
    cdef const uint32_t* transitions  # by node and card value - 1
    cdef Step outcomes[MAX_BLACKJACK_NODES * REWARD_CODES]
    cdef Buffer transition_buffer
    cdef dict node_indices  # by key; only while building
    cdef list game_states  # by node, as bytes; only while building

    def __cinit__(self):
        self.transition_buffer, self.node_indices, self.game_states = Buffer(), {}, [b""]

    cdef uint32_t find_node(self, uint64_t key, const void* game_state, size_t size) except 0:
        """Return a transition to the node of `key`. A new node is represented by `game_state`."""
        node = self.node_indices.get(key)
        if node is None:
            node = self.node_indices[key] = len(self.game_states)
            self.game_states.append((<const char*>game_state)[:size])
        return <uint32_t>node << NODE_SHIFT

    cdef bint build(self) except -1:
        """Expand every node, and return whether the automaton can represent the game."""
        cdef uint32_t* row
        cdef Py_ssize_t k, node = START_NODE
        while node < len(self.game_states) <= MAX_NODES:
            self.transitions = <uint32_t*>self.transition_buffer.reserve(
                (node + 1) * CARD_VALUES * sizeof(uint32_t)
            )
            row = <uint32_t*>self.transitions + node * CARD_VALUES
            game_state = <bytes>self.game_states[node]
            for k in range(CARD_VALUES):
                row[k] = self.compute_transition(<const char*>game_state, k)
                if row[k] == NO_TRANSITION:
                    return False
            node += 1
        is_complete = node == len(self.game_states)
        self.node_indices = self.game_states = None
        return is_complete

    cdef uint32_t compute_transition(self, const void* game_state, int column) except? 0:
        return NO_TRANSITION


cdef inline uint64_t get_hand_key(Cards hand) noexcept:
    """Return 8 bits that are equal for hands that the next card makes equivalent."""
    cdef int card_count = min(count_cards(hand), 2)
    return get_hand_value(hand).total << 3 | get_hand_value(hand).usable_ace << 2 | card_count


@cython.internal
cdef class BlackjackAutomaton(CardAutomaton):
    """Each outcome is a step, at index REWARD_CODES * (the node of its action) + its code."""

    cdef uint32_t decision_nodes[BLACKJACK_STATES]

    cdef uint32_t add_node(self, BlackjackNode node, uint64_t key) except 0:
        """`key` identifies what matters of the player's hand."""
        key = key << 10 | get_hand_key(node.dealer) << 2 | node.phase
        return self.find_node(key, &node, sizeof(node))

    cdef uint32_t add_decision(self, Cards hand, Cards upcard) except 0:
        cdef int action, code, state = get_state_index(hand, upcard)
        cdef uint32_t node = 0
        for action in range(BLACKJACK_ACTIONS):
            node = self.add_node(BlackjackNode(hand, upcard, action), state) >> NODE_SHIFT
            for code in range(REWARD_CODES):
                self.outcomes[node * REWARD_CODES + code] = Step(
                    code - 2 if code else 0,
                    state * BLACKJACK_ACTIONS + action,
                    EPISODE_END if code else 0,
                )
        self.decision_nodes[state] = node - 1
        return (node - 1) << NODE_SHIFT | IS_DECISION

    cdef uint32_t compute_transition(self, const void* game_state, int column) except? 0:
        cdef BlackjackNode node = (<const BlackjackNode*>game_state)[0]
        cdef int total = get_hand_value(node.hand).total
        cdef Cards card = make_card(column + 1)
        if node.phase == DEALING:
            if node.dealer:
                node.hand += card
            else:
                node.dealer = card
            if must_draw(node.hand, PLAYER_DRAWS_TO, False):
                return self.add_node(node, get_hand_key(node.hand))
            return self.add_decision(node.hand, node.dealer)
        if node.phase == HITTING:
            node.hand += card
            if not get_hand_value(node.hand).bust:
                return HAS_OUTCOME | self.add_decision(node.hand, node.dealer)
        else:
            node.dealer, node.phase = node.dealer + card, RESOLVING
            if must_draw(node.dealer, DEALER_DRAWS_TO, False):
                return self.add_node(node, clip_total(total) + get_hand_value(node.hand).natural)
        return (compute_payoff(node.hand, node.dealer) + 2) << OUTCOME_SHIFT | ROUND_END


@cython.internal
cdef class CasinoAutomaton(CardAutomaton):
    """Each outcome is a finished hand, at the index of its code.

    The code of a round's last hand includes the dealer's result. An earlier hand's has result 0.
    """

    cdef CasinoRules rules
    cdef bytes actions  # by state, if they are BUILT_IN

    cdef uint32_t add_node(self, Round* round) except 0:
        cdef uint64_t key = (get_hand_key(round.dealer) * 8 + round.phase) * 2 + round.has_live_hand
        if round.phase == DEALER_DRAWING:
            key |= encode_outcome(round.finished, LOW_TOTAL) << 12
        else:
            key |= get_hand_key(round.hand) << 12 | round.upcard << 20 | round.wager << 24
            key |= <uint64_t>(round.split_card << 8 | round.split_count << 4) << 28
            key |= <uint64_t>round.waiting_hands << 28
        if round.phase == DECISION:
            key |= <uint64_t>get_action_mask(&self.rules, round) << 40
        return self.find_node(key, round, sizeof(Round))

    cdef uint32_t get_state(self, const Round* round) noexcept:
        return get_casino_state_index(get_state_table(&self.rules), &self.rules, round)

    cdef uint32_t compute_transition(self, const void* game_state, int column) except? 0:
        cdef Round round = (<const Round*>game_state)[0]
        cdef uint32_t outcome = 0
        if round.phase != DECISION:
            receive_card(&self.rules, &round, make_card(column + 1))
        elif get_action_mask(&self.rules, &round) >> column & 1:
            apply_action(&self.rules, &round, column)
        else:  # STATE_COLUMN, or a column that is never read
            return self.get_state(&round) << NODE_SHIFT | IS_DECISION
        if round.phase == DECISION:
            if self.decision_kind == SAMPLED:
                return self.add_node(&round) | IS_DECISION
            if self.actions[self.get_state(&round)] == RANDOM_ACTION:
                return NO_TRANSITION
            apply_action(&self.rules, &round, self.actions[self.get_state(&round)])
        if round.phase == ROUND_OVER:
            outcome = encode_outcome(round.finished, get_dealer_total(round.dealer))
            return outcome << OUTCOME_SHIFT | ROUND_END
        if round.phase == PLAYER_DRAWING and round.finished.total:
            outcome = encode_outcome(round.finished, LOW_TOTAL) << OUTCOME_SHIFT | HAS_OUTCOME
            round.finished.total = 0
        return outcome | self.add_node(&round)


cdef CardAutomaton build_blackjack_automaton():
    cdef BlackjackAutomaton automaton = BlackjackAutomaton()
    automaton.decision_kind = BINARY
    automaton.add_node(BlackjackNode(0, 0, DEALING), 0)
    automaton.build()
    return automaton


cdef CardAutomaton build_casino_automaton(bytes rules, bytes actions):
    cdef CasinoAutomaton automaton = CasinoAutomaton()
    cdef Round start = make_round()
    cdef int code
    automaton.rules, automaton.actions = (<CasinoRules*><char*>rules)[0], actions
    automaton.decision_kind = SAMPLED if actions is None else BUILT_IN
    for code in range(OUTCOME_CODES):
        automaton.outcomes[code].flags = EPISODE_END
        automaton.outcomes[code].reward = compute_hand_payoff(
            &automaton.rules, decode_hand(code), LOW_TOTAL + code % DEALER_RESULTS
        )
    automaton.add_node(&start)
    return automaton if automaton.build() else None


# The rollouts of one run share an automaton through these caches.
cdef object blackjack_cache = lru_cache(1)(lambda: build_blackjack_automaton())
cdef object casino_cache = lru_cache(4)(
    lambda rules, actions: build_casino_automaton(rules, actions)
)


cdef BlackjackAutomaton get_blackjack_automaton():
    return blackjack_cache()


cdef CardAutomaton get_casino_automaton(const CasinoRules* rules, bytes actions):
    """Return the automaton with `actions` built in, or with SAMPLED decisions if that is None.

    Return None if a reachable state has RANDOM_ACTION, or there are more than MAX_NODES nodes.
    """
    return casino_cache((<const char*>rules)[:sizeof(CasinoRules)], actions)
