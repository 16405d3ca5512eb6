"""Safety and gain of mcx.improve_policy against SPIBB with fixed count thresholds.

Every task is random and seeded, and every value is exact. Family 1 was used for tuning.

python benchmarks/improvement_quality.py [--tasks 120] [--family 0] [--quick]
"""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

import mcx

KINDS = ("bandit", "layered", "looping", "goal")
THRESHOLDS = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500)
SAFETY_MARGIN = 0.01  # a run is unsafe if it loses more than this fraction of the return range


@dataclass
class Task:
    """An MDP with Bernoulli rewards. The agent sees `observations[state]`."""

    transitions: np.ndarray  # [state, action, next state]; the remainder terminates
    rewards: np.ndarray  # [state, action]: the probability of reward 1
    is_goal_task: bool  # if so, reward 1 and termination coincide
    start: np.ndarray
    observations: np.ndarray
    gamma: float
    max_return: float
    logger: Any = None  # [observation, action]
    is_logger_informed: bool = False  # whether the logger favours the better actions

    def compute_value(self, policy: np.ndarray) -> float:
        policy = policy[self.observations]
        return self.start @ evaluate_states(self.transitions, self.rewards, policy, self.gamma)

    def compute_optimal_action_values(self) -> np.ndarray:
        uniform = np.full(self.rewards.shape, 1 / self.rewards.shape[1])
        is_free = np.ones(uniform.shape, bool)
        policy = iterate_policy(self.transitions, self.rewards, uniform, is_free, self.gamma)
        values = evaluate_states(self.transitions, self.rewards, policy, self.gamma)
        return self.rewards + self.gamma * self.transitions @ values

    def sample_log(self, episode_count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        state_count, action_count = self.rewards.shape
        outcomes = self.transitions.reshape(-1, state_count)
        outcomes = np.c_[outcomes, np.maximum(1 - outcomes.sum(axis=1), 0)]
        episodes = np.arange(episode_count)
        states = rng.choice(state_count, episode_count, p=self.start)
        rows = []
        while len(episodes):
            actions = sample_rows(self.logger, self.observations[states], rng)
            next_states = sample_rows(outcomes, states * action_count + actions, rng)
            continues = next_states < state_count
            rewards = rng.random(len(states)) < self.rewards[states, actions]
            if self.is_goal_task:
                termination = outcomes[states * action_count + actions, -1]
                rewards = ~continues & (
                    rng.random(len(states)) * termination < self.rewards[states, actions]
                )
            rows.append((episodes, self.observations[states], actions, rewards))
            episodes, states = episodes[continues], next_states[continues]
        episodes, *columns = map(np.concatenate, zip(*rows, strict=True))
        order = np.argsort(episodes, kind="stable")
        states, actions, rewards = (column[order] for column in columns)
        return {
            "states": states,
            "actions": actions,
            "rewards": rewards.astype(float),
            "lengths": np.bincount(episodes),
            "probabilities": self.logger[states, actions],
        }


def sample_rows(table: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cumulative = (table.cumsum(axis=1) + np.arange(len(table))[:, None]).ravel()
    indices = np.searchsorted(cumulative, rows + rng.uniform(1e-9, 1 - 1e-9, len(rows)))
    return indices - rows * table.shape[1]


def evaluate_states(transitions, rewards, policy, gamma) -> np.ndarray:
    matrix = np.eye(len(policy)) - gamma * np.einsum("sa,sat->st", policy, transitions)
    return np.linalg.solve(matrix, np.sum(policy * rewards, axis=1))


def iterate_policy(transitions, rewards, baseline, is_free, gamma) -> np.ndarray:
    """Policy iteration that moves only the probability of the `is_free` pairs."""
    policy = baseline
    for _ in range(30):
        values = rewards + gamma * transitions @ evaluate_states(
            transitions, rewards, policy, gamma
        )
        best = np.where(is_free, values, -np.inf).argmax(axis=1)
        previous, policy = policy, baseline * ~is_free
        policy[np.arange(len(policy)), best] += np.sum(baseline * is_free, axis=1)
        if np.array_equal(policy, previous):
            break
    return policy


def run_spibb(
    log: dict[str, np.ndarray], logger: np.ndarray, gamma: float, thresholds: Iterable[int]
) -> list[np.ndarray]:
    """Pi_b-SPIBB (Laroche et al. 2019) for each threshold, given all episodes and the logger."""
    shape = state_count, action_count = logger.shape
    pairs = log["states"] * action_count + log["actions"]
    counts = np.bincount(pairs, minlength=logger.size).reshape(shape)
    rewards = np.bincount(pairs, log["rewards"], logger.size).reshape(shape)
    steps = np.delete(np.arange(len(pairs)), np.cumsum(log["lengths"]) - 1)
    keys = pairs[steps] * state_count + log["states"][steps + 1]
    transitions = np.bincount(keys, minlength=counts.size * state_count).reshape(*shape, -1)
    model = transitions / np.maximum(counts, 1)[..., None], rewards / np.maximum(counts, 1)
    gamma = min(gamma, 1 - 1e-9)
    return [iterate_policy(*model, logger, counts >= n, gamma) for n in thresholds]


def make_task(kind: str, is_hidden: bool, rng: np.random.Generator) -> Task:
    action_count, aliasing = int(rng.integers(2, 6)), 2 if is_hidden else 1
    layer_count = int(rng.integers(2, 9)) if kind == "layered" else 1
    width = aliasing * int(rng.integers(2, 7 if kind == "layered" else 26))
    size = layer_count * width
    shape = size, action_count
    rewards = rng.beta(1, rng.choice([1, 4]), shape)
    moves = rng.dirichlet(np.full(width, rng.choice([0.5, 2.0]) / width), shape)
    transitions, gamma, max_return = np.zeros((*shape, size)), 1.0, 1.0
    if kind == "layered":
        for begin in range(width, size, width):
            transitions[begin - width : begin, :, begin : begin + width] = moves[
                begin - width : begin
            ]
        if rng.random() < 0.5:
            rewards[:-width] = 0
        else:
            max_return = layer_count
    elif kind == "looping":
        gamma = float(rng.choice([0.8, 0.9]))
        transitions, max_return = moves * rng.uniform(0.65, 0.95, (*shape, 1)), 1 / (1 - gamma)
    elif kind == "goal":  # entering one of the last states pays 1 and terminates
        gamma, goals = 0.95, slice(size - max(size // 10, 1), size)
        transitions = 0.93 * moves
        rewards = transitions[..., goals].sum(axis=2)
        transitions[..., goals] = 0
    start = np.r_[rng.dirichlet(np.full(width, 2.0)), np.zeros(size - width)]
    observations = np.arange(size) // aliasing
    task = Task(transitions, rewards, kind == "goal", start, observations, gamma, max_return)

    # The logger is a softmax of noisy optimal values: from uninformed to nearly optimal.
    values = task.compute_optimal_action_values().reshape(-1, aliasing, action_count).mean(axis=1)
    advantages = values - values.mean(axis=1, keepdims=True)
    skill = rng.choice([0, 0, 1, 2, 4])
    task.is_logger_informed = skill > 0
    logits = skill * advantages / (advantages.std() + 1e-12)
    weights = np.exp(logits + rng.normal(0, rng.uniform(0, 1.5), logits.shape))
    exploration = rng.choice([0.05, 0.2, 0.4])
    task.logger = exploration / action_count + (1 - exploration) * weights / weights.sum(1)[:, None]
    return task


def measure_run(task: Task, episode_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return the true gains, as fractions of the return range."""
    log, logger_value = task.sample_log(episode_count, rng), task.compute_value(task.logger)
    result = mcx.improve_policy(
        mcx.Episodes.from_arrays(**log), return_range=(0, task.max_return), gamma=task.gamma, seed=0
    )
    strategy = result.strategy.compute_probabilities(*map(range, task.logger.shape))
    policies = strategy, *run_spibb(log, task.logger, task.gamma, THRESHOLDS)
    gains = np.array([task.compute_value(policy) - logger_value for policy in policies])
    optimum = task.start @ task.compute_optimal_action_values().max(axis=1)
    return {
        "is_logger_informed": task.is_logger_informed,
        "gains": gains / task.max_return,
        "max_gain": (optimum - logger_value) / task.max_return,
        "is_covered": result.gain.low - 1e-9 <= gains[0] <= result.gain.high + 1e-9,
    }


def print_row(name: str, runs: list[dict[str, Any]]) -> None:
    gains = np.array([run["gains"] for run in runs])
    means, unsafe = gains.mean(axis=0), np.mean(gains < -SAFETY_MARGIN, axis=0)
    cells = [name, f"{unsafe[0]:.1%}", f"{means[0]:.2%}"]
    for max_unsafe in unsafe[0], 0.05:
        best = np.where(unsafe[1:] <= max_unsafe, means[1:], -np.inf).argmax()
        cells.append(f"{means[1 + best]:.2%} ({THRESHOLDS[best]}; {unsafe[1 + best]:.1%})")
    cells.append(f"{means[0] / np.mean([run['max_gain'] for run in runs]):.0%}")
    cells.append(f"{np.mean([run['is_covered'] for run in runs]):.1%}")
    print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=120, help="tasks for each row")
    parser.add_argument("--family", type=int, default=0, help="seed of the tasks and logs")
    parser.add_argument("--quick", action="store_true", help="run a few small tasks")
    args = parser.parse_args()
    sizes, task_count = ([100], 4) if args.quick else ([100, 1000, 10_000, 100_000], args.tasks)

    print("| Tasks | Unsafe | Gain | SPIBB, as safe | SPIBB, 5% unsafe | Of optimum | Coverage |")
    print("|---|---|---|---|---|---|---|")
    all_runs = []
    for is_hidden, name in enumerate(["Markov", "hidden"]):
        for size in sizes:
            runs = []
            for index in range(task_count):
                rng = np.random.default_rng([args.family, is_hidden, index])
                kind = KINDS[index % len(KINDS)]
                task = make_task(kind, bool(is_hidden), rng)
                runs.append(measure_run(task, size, rng) | {"kind": kind})
            print_row(f"{name}, {size:,}", runs)
            all_runs += runs
    for is_informed, name in enumerate(["uninformed logger", "informed logger"]):
        if runs := [run for run in all_runs if run["is_logger_informed"] == is_informed]:
            print_row(name, runs)
    for kind in KINDS:
        print_row(kind, [run for run in all_runs if run["kind"] == kind])
    print_row("all", all_runs)


if __name__ == "__main__":
    main()
