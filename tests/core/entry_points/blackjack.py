from mcx._core.blackjack import (
    Counting,
    compute_reward,
    create_casino_memory,
    create_memory,
    describe_hand,
    get_addresses,
    get_card,
    get_casino_addresses,
    needs_card,
    read_shoe,
)

CASINO_RULES = {
    "hit_soft_17": False,
    "double_after_split": True,
    "late_surrender": True,
    "blackjack_payout": 1.5,
    "peek": True,
    "max_hands": 2,
}
SHOE = 1, 0.5, Counting.LIVE_COUNT
FIVE = get_card(5)

ENTRY_POINTS = {
    "get_card": lambda: [get_card, 5],
    "describe_hand": lambda: [describe_hand, FIVE],
    "needs_card": lambda: [needs_card, FIVE, 17, False],
    "read_shoe": lambda: [read_shoe, bytearray(create_memory(*SHOE, 0, 0)), 1],
    "get_addresses": lambda: [get_addresses],
    "compute_reward": lambda: [compute_reward, FIVE, FIVE],
    "create_memory": lambda: [create_memory, *SHOE, 0, 0],
    "get_casino_addresses": lambda: [get_casino_addresses],
    "create_casino_memory": lambda: [
        create_casino_memory,
        *SHOE,
        CASINO_RULES,
        [{4 * FIVE: 1.0}] * 10,
    ],
}
