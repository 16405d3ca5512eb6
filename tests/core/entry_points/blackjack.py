from mcx._core.envs import blackjack, cards, casino_blackjack

CASINO_RULES = {
    "hit_soft_17": False,
    "double_after_split": True,
    "late_surrender": True,
    "blackjack_payout": 1.5,
    "peek": True,
    "max_hands": 2,
}
SHOE = 1, 0.5, cards.Counting.LIVE_COUNT
FIVE = cards.get_card(5)

ENTRY_POINTS = {
    "get_card": lambda: [cards.get_card, 5],
    "describe_hand": lambda: [cards.describe_hand, FIVE],
    "needs_card": lambda: [cards.needs_card, FIVE, 17, False],
    "read_shoe": lambda: [cards.read_shoe, bytearray(blackjack.create_memory(*SHOE, 0, 0)), 1],
    "get_addresses": lambda: [blackjack.get_addresses],
    "compute_reward": lambda: [blackjack.compute_reward, FIVE, FIVE],
    "create_memory": lambda: [blackjack.create_memory, *SHOE, 0, 0],
    "get_casino_addresses": lambda: [casino_blackjack.get_casino_addresses],
    "create_casino_memory": lambda: [
        casino_blackjack.create_casino_memory,
        *SHOE,
        CASINO_RULES,
        [{4 * FIVE: 1.0}] * 10,
    ],
}
