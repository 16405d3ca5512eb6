"""Casino Blackjack, with doubling, splitting and surrender."""

from functools import lru_cache, partial
from numbers import Real
from typing import NamedTuple

from mcx._core.blackjack import (
    BlackjackConstant,
    CasinoConstant,
    CasinoRollout,
    create_casino_memory,
    describe_hand,
    get_card,
    get_casino_addresses,
)
from mcx.common.limits import MAX_REWARD
from mcx.common.validation import check_count, check_flag
from mcx.envs.blackjack.base import (
    UPCARDS,
    CountedStates,
    CountOption,
    ShoeConfig,
    ShoeEnv,
    check_shoe,
)
from mcx.envs.blackjack.basic_strategy import ACTIONS, choose_basic_action
from mcx.envs.blackjack.mdp import compute_drawn_hands
from mcx.mdp.compiled_simulator import CompiledSimulator
from mcx.policies.strategies import Deterministic


class CasinoRules(NamedTuple):
    """Validated rule parameters, named as the fields of the compiled struct."""

    hit_soft_17: bool
    double_after_split: bool
    late_surrender: bool
    blackjack_payout: float
    peek: bool
    max_hands: int


class CasinoBlackjack(ShoeEnv):
    """Casino Blackjack. An episode is one round, and its return is in initial bets.

    The actions are 0 stand, 1 hit, 2 double, 3 split and 4 surrender, and ``info["action_mask"]``
    gives the legal ones. A state is ``(total, dealer, usable_ace, pair, can_double, can_surrender,
    split_card, split_count, waiting_hands)``. `pair` is the card value (1 for aces) if splitting is
    legal, else 0. The last three fields are 0 before a split. After one they are the value of the
    split pair, the number of splits so far, and the number of hands still to play after this one.

    A round that a natural settles at the deal is one step, in a state with `total` 21 where only
    standing is legal. Any other hand stands automatically on 21.

    Parameters
    ----------
    decks : int or None, default 6
        Number of decks in the shoe, at most 10,000. None is the infinite deck.
    penetration : float, default 0.75
        Fraction of the shoe that is dealt before a shuffle. 0 shuffles before every round. A round
        that empties the shoe continues with the shuffled discards.
    hit_soft_17 : bool, default False
        Whether the dealer hits a soft 17.
    double_after_split : bool, default True
        Whether a split hand may be doubled.
    late_surrender : bool, default False
        Whether the first two cards may be surrendered for half the bet.
    blackjack_payout : float, default 1.5
        Payoff of a natural, in initial bets.
    peek : bool, default True
        Whether the dealer checks for a natural before the player acts. If not, a dealer's natural
        takes doubled and split bets too, and the whole of a surrendered bet.
    max_hands : int, default 4
        Maximum number of hands after splitting, from 1 (no splitting) to 8.
    count : bool or "deal", default False
        Append the Hi-Lo true count, from -5 to 5, to the state. True counts every card seen so
        far. "deal" keeps the count from before the round's first card, when a bet is placed.

    Raises
    ------
    ValueError
        If a parameter is invalid, or `count` is given with ``decks=None``.
    """

    def __init__(
        self,
        decks: int | None = 6,
        penetration: float = 0.75,
        hit_soft_17: bool = False,
        double_after_split: bool = True,
        late_surrender: bool = False,
        blackjack_payout: float = 1.5,
        peek: bool = True,
        max_hands: int = 4,
        count: CountOption = False,
    ) -> None:
        try:
            shoe = check_shoe(decks, penetration, count)
            rules = CasinoRules(
                check_flag("hit_soft_17", hit_soft_17),
                check_flag("double_after_split", double_after_split),
                check_flag("late_surrender", late_surrender),
                _check_payout(blackjack_payout),
                check_flag("peek", peek),
                check_count("max_hands", max_hands, 1, CasinoConstant.MAX_HANDS),
            )
        except TypeError as error:
            raise ValueError(str(error)) from None
        self.simulator = _create_simulator(shoe, rules)
        self._hit_soft_17 = rules.hit_soft_17
        flag, card, hands = range(2), range(11), range(rules.max_hands)
        field_ranges = [range(4, 22), UPCARDS, flag, card, flag, flag, card, hands, hands]
        super().__init__(self.simulator, shoe, field_ranges)

    def get_basic_strategy(self) -> Deterministic:
        """Return the published basic strategy for this game's `hit_soft_17`.

        The chart is for 4 to 8 decks with `peek` and `double_after_split`. Under other rules its
        actions are legal but not all optimal. It ignores the count.

        Returns
        -------
        Deterministic
            A strategy for `evaluate`, `play` and `plot.casino_strategy`.
        """
        return Deterministic(partial(choose_basic_action, self._hit_soft_17))


def _check_payout(payout: float) -> float:
    if isinstance(payout, bool) or not isinstance(payout, Real) or not 0 < payout <= MAX_REWARD:
        raise ValueError(
            f"blackjack_payout must be a number above 0 and at most {MAX_REWARD:g}, got {payout!r}"
        )
    return float(payout)


def _compute_dealer_hands(upcard: int, rules: CasinoRules) -> dict[int, float]:
    """Return the infinite deck's distribution of the dealer's final hand, after any peek."""
    hands = compute_drawn_hands(
        get_card(upcard), BlackjackConstant.DEALER_DRAWS_TO, rules.hit_soft_17
    )
    possible = [hand for hand in hands if not (rules.peek and describe_hand(hand)[2])]
    total = sum(hands[hand] for hand in possible)
    return {hand: hands[hand] / total for hand in possible}


@lru_cache(maxsize=8)
def _create_simulator(shoe: ShoeConfig, rules: CasinoRules) -> CompiledSimulator:
    dealer_hands = [_compute_dealer_hands(upcard, rules) for upcard in UPCARDS]
    memory, hands = create_casino_memory(*shoe, rules._asdict(), dealer_hands)
    states = tuple((total, dealer, *fields) for total, *fields in hands for dealer in UPCARDS)
    return CompiledSimulator(
        *get_casino_addresses(),
        memory_bytes=len(memory),
        observations=CountedStates(states) if shoe.counting else states,
        actions=ACTIONS,
        initial_memory=memory,
        enumerate_states=not shoe.counting,  # most counts of most split hands are never visited
        revisits=False,
        rollout_type=CasinoRollout,
        rebuild=partial(_create_simulator, shoe, rules),
    )
