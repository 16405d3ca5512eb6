"""Exact optimal values of casino Blackjack with an infinite deck. It uses no code from mcx."""

from collections import Counter
from functools import cache
from itertools import product

STAND, HIT, DOUBLE, SPLIT, SURRENDER = range(5)
PROBABILITIES = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def get_total(hard, has_ace):
    return hard + 10 * (has_ace and hard <= 11)


def solve_upcard(upcard, hit_soft_17, double_after_split, peek, max_hands):
    """Return P(dealer natural), and a function from a state to its action values."""

    @cache
    def compute_dealer_totals(hard, has_ace):
        total = get_total(hard, has_ace)
        if total > 17 or (total == 17 and not (hit_soft_17 and total > hard)):
            return {total if total <= 21 else 0: 1.0}
        totals = Counter()
        for card, p in PROBABILITIES.items():
            for final, q in compute_dealer_totals(hard + card, has_ace or card == 1).items():
                totals[final] += p * q
        return totals

    natural_hole = {1: 10, 10: 1}.get(upcard)
    natural_probability = PROBABILITIES.get(natural_hole, 0)
    unseen_natural = 0 if peek else natural_probability
    dealer_totals = Counter({22: unseen_natural})
    for hole in PROBABILITIES.keys() - {natural_hole}:
        weight = PROBABILITIES[hole] * (1 - unseen_natural) / (1 - natural_probability)
        for final, q in compute_dealer_totals(upcard + hole, 1 in (upcard, hole)).items():
            dealer_totals[final] += weight * q

    def stand(hard, has_ace):
        total = get_total(hard, has_ace) if hard <= 21 else -1
        return sum(p * ((total > other) - (total < other)) for other, p in dealer_totals.items())

    @cache
    def play(hard, has_ace, can_double):
        values = {STAND: stand(hard, has_ace)}
        if get_total(hard, has_ace) < 21:
            draws = [(p, hard + card, has_ace or card == 1) for card, p in PROBABILITIES.items()]
            values[HIT] = sum(p * max(play(*hand, False).values()) for p, *hand in draws)
            if can_double:
                values[DOUBLE] = 2 * sum(p * stand(*hand) for p, *hand in draws)
        return values

    @cache
    def split(first, hand_count, unplayed):
        """The value of `unplayed` hands that hold only `first`, of `hand_count` hands in all."""
        if not unplayed:
            return 0
        expected = 0
        for card, p in PROBABILITIES.items():
            values = play(first + card, 1 in (first, card), double_after_split)
            value = values[STAND] if first == 1 else max(values.values())
            value += split(first, hand_count, unplayed - 1)
            if card == first != 1 and hand_count < max_hands:
                value = max(value, split(first, hand_count + 1, unplayed + 1))
            expected += p * value
        return expected

    def get_action_values(state):
        total, _, usable_ace, pair, can_double, can_surrender, _, split_count, waiting = state
        values = dict(play(total - 10 * usable_ace, usable_ace, can_double))
        if pair:  # relative to the value of the waiting hands, like the other actions
            values[SPLIT] = split(pair, split_count + 2, waiting + 2)
            values[SPLIT] -= split(pair, split_count + 1, waiting)
        if can_surrender:
            values[SURRENDER] = -0.5 - 0.5 * unseen_natural
        return values

    return natural_probability, get_action_values


class CasinoSolution:
    """`value` is that of a round; `first_states` maps each first decision to its probability."""

    def __init__(
        self,
        hit_soft_17=False,
        double_after_split=True,
        late_surrender=False,
        blackjack_payout=1.5,
        peek=True,
        max_hands=4,
    ):
        self.value, self.first_states, self.value_functions = 0, Counter(), {}
        for upcard, upcard_probability in PROBABILITIES.items():
            dealer_natural, self.value_functions[upcard] = solve_upcard(
                upcard, hit_soft_17, double_after_split, peek, max_hands
            )
            for first, second in product(PROBABILITIES, repeat=2):
                probability = upcard_probability * PROBABILITIES[first] * PROBABILITIES[second]
                total = get_total(first + second, 1 in (first, second))
                if total == 21:
                    self.value += probability * (1 - dealer_natural) * blackjack_payout
                    continue
                self.value -= probability * dealer_natural * peek
                probability *= 1 - dealer_natural * peek
                pair = first * (first == second and max_hands > 1)
                state = (total, upcard, total > first + second, pair, True, late_surrender, 0, 0, 0)
                self.first_states[state] += probability
                self.value += probability * max(self.get_action_values(state).values())

    def get_action_values(self, state):
        return self.value_functions[state[1]](state)

    def choose_action(self, state):
        values = self.get_action_values(state)
        return max(values, key=values.get)

    def compute_first_decision_loss(self, choose_action):
        """Return the bets lost per round by the first actions, with optimal play afterward."""
        loss = 0
        for state, probability in self.first_states.items():
            values = self.get_action_values(state)
            loss += probability * (max(values.values()) - values[choose_action(state)])
        return loss
