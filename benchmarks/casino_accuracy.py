"""Compare CasinoBlackjack with the published house edges and with the exact optimum.

python benchmarks/casino_accuracy.py edges|learning [ROUNDS]     ROUNDS defaults to 10**9
"""

import sys
import time
from pathlib import Path
from statistics import NormalDist

import mcx

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from casino_solver import CasinoSolution

H17, LS = {"hit_soft_17": True}, {"late_surrender": True}
RULE_SETS = [{}, H17, LS, H17 | LS]
# In percent of the initial bet. docs/blackjack.md gives the sources.
PUBLISHED_EDGES = [
    *(
        ({"decks": decks, "penetration": 0} | rules, edge)
        for decks, edges in {
            6: [0.405922, 0.618149, 0.333216, 0.529847],
            8: [0.432478, 0.646450, 0.357, 0.555],
            None: [0.511734, 0.731, 0.426, 0.629],
        }.items()
        for rules, edge in zip(RULE_SETS, edges, strict=True)
    ),
    ({"decks": 6, "penetration": 0.75}, 0.427),
    ({"decks": 6, "penetration": 0, "max_hands": 2}, 0.459936),
    ({"decks": 6, "penetration": 0, "blackjack_payout": 1.2} | H17, 1.977838),
    ({"decks": None, "penetration": 0, "peek": False}, 0.625264),
]
LEARNING_RULES = [{}, H17 | LS, {"peek": False, "double_after_split": False, "max_hands": 2}]


def format_rules(rules: dict) -> str:
    return ", ".join(f"{name}={value}" for name, value in rules.items()) or "default"


def measure_edges(round_count: int) -> None:
    """Evaluate basic strategy with a shoe, and the optimal strategy with the infinite deck."""
    print("| Rules | Published | Measured | Standard errors apart |\n|---|---|---|---|")
    for seed, (rules, published) in enumerate(PUBLISHED_EDGES):
        env = mcx.envs.CasinoBlackjack(**rules)
        strategy = env.get_basic_strategy()
        if rules["decks"] is None:
            game_rules = {name: rules[name] for name in rules.keys() - {"decks", "penetration"}}
            strategy = mcx.Deterministic(CasinoSolution(**game_rules).choose_action)
        estimate = mcx.evaluate(env, strategy, episodes=round_count, seed=seed)
        edge = -100 * estimate.value
        standard_error = 50 * (estimate.high - estimate.low) / NormalDist().inv_cdf(0.975)
        deviation = (edge - published) / standard_error
        print(
            f"| {format_rules(rules)} | {published} | {edge:.4f} | {deviation:+.1f} |", flush=True
        )


def measure_learning(round_count: int) -> None:
    """Train the default learner on the infinite deck."""
    print("| Rules | Seconds | Loss of the first decisions, % of a bet |\n|---|---|---|")
    for seed, rules in enumerate(LEARNING_RULES):
        start_time = time.perf_counter()
        run = mcx.train(mcx.envs.CasinoBlackjack(None, **rules), episodes=round_count, seed=seed)
        seconds = time.perf_counter() - start_time
        loss = CasinoSolution(**rules).compute_first_decision_loss(run.policy.best_action)
        print(f"| {format_rules(rules)} | {seconds:.1f} | {100 * loss:.5f} |", flush=True)


if __name__ == "__main__":
    measure = {"edges": measure_edges, "learning": measure_learning}[sys.argv[1]]
    measure(int(float(sys.argv[2])) if len(sys.argv) > 2 else 10**9)
