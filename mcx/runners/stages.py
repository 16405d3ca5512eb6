"""How a planned run divides its budget between learning and measurement."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcx.runners.budget import UNLIMITED, Budget
from mcx.runners.run import Run

MEASUREMENT_DIVISOR = 20  # of the budget or the steps so far
MAX_MEASUREMENT_DIVISOR = 10
MIN_RESERVED_EPISODES = 100  # if they are within the larger share


@dataclass
class StageBudget:
    """The ends of the phases of `run`. Without `counts_episodes`, only steps are shared out."""

    run: Run
    total: Budget
    counts_episodes: bool

    def get_learning_end(self, reserves_comparison: bool) -> Budget:
        """Reserve a twentieth for evaluation, or up to a tenth if that is too few episodes."""
        total, run = self.total, self.run
        small = total.steps // MEASUREMENT_DIVISOR
        large = total.steps // MAX_MEASUREMENT_DIVISOR
        mean_length = run.steps / run.episodes if run.episodes else small / 2
        if not self.counts_episodes or 3 * mean_length <= small:
            steps = small
        else:
            steps = large if 2 * mean_length <= large else 0
        episodes = min(total.episodes // MAX_MEASUREMENT_DIVISOR, MIN_RESERVED_EPISODES)
        episodes = max(total.episodes // MEASUREMENT_DIVISOR, episodes)
        end = Budget(total.episodes - episodes * (episodes >= 2), total.steps - steps)
        if reserves_comparison:
            return Budget(*(count - count // MEASUREMENT_DIVISOR for count in end))
        return end

    def get_measurement_end(self, divisor: int = MEASUREMENT_DIVISOR) -> Budget:
        """The measurement is at most 1 / `divisor` of the run, and half of the remaining budget."""
        episodes, steps = (
            used + min(used // (divisor - 1), (limit - used) // 2)
            for used, limit in zip((self.run.episodes, self.run.steps), self.total, strict=True)
        )
        return Budget(episodes if self.counts_episodes else UNLIMITED, steps)

    def slice_schedule(
        self, epsilons: Sequence[float], origin: Budget, length: Budget, end: Budget
    ) -> Sequence[float]:
        """Return the part from now to `end` of `epsilons`, which span `length` from `origin`."""
        first, last = (
            length.get_schedule_index(len(epsilons), *point.subtract(origin))
            for point in (Budget(self.run.episodes, self.run.steps), end)
        )
        return epsilons[first : last + 1]
