"""Running strategies and learners on environments."""

from mcx.runners.evaluation import evaluate, evaluate_many, play
from mcx.runners.exact import exact_value, solve
from mcx.runners.experiments import learning_curves, train_many
from mcx.runners.run import Run
from mcx.runners.training import train
from mcx.runners.tuning import tune_parameters

__all__ = [
    "Run",
    "evaluate",
    "evaluate_many",
    "exact_value",
    "learning_curves",
    "play",
    "solve",
    "train",
    "train_many",
    "tune_parameters",
]
