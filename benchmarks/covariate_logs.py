"""estimate and improve_policy on logs with covariates, against scikit-learn baselines.

Family 1 was used for tuning. The baselines get every row; improve_policy holds out a fifth.

python benchmarks/covariate_logs.py [SECTION ...] [--family 0] [--scale 1.0] [--jobs 1]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from covariate_tasks import BanditTask, Sample, ThreeStepTask, sample_actions
from joblib import Parallel, delayed
from markdown_table import Rows, print_table
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import mcx

TEST_ROWS = 10_000
UNSAFE_LOSS = 0.01
BOOSTING = HistGradientBoostingRegressor(early_stopping=True, random_state=0)
RIDGE = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 5, 7)))
CLASSIFIER = make_pipeline(StandardScaler(), LogisticRegression())


def list_states(frame: pd.DataFrame) -> list[tuple]:
    return list(frame.itertuples(index=False, name=None))


def read_log(sample: Sample, **options) -> mcx.Episodes:
    return mcx.read_episodes(sample.to_log_frame(), None, list(sample.frame), **options)


def encode_frame(frame: pd.DataFrame) -> np.ndarray:
    return pd.get_dummies(frame).to_numpy(float)


def predict_by_action(model, sample: Sample, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Fit `model` to each action's `rows`, and return its predictions for `features`."""
    inputs = encode_frame(sample.frame)
    subsets = (rows & (sample.actions == action) for action in range(sample.means.shape[1]))
    return np.column_stack(
        [model.fit(inputs[subset], sample.rewards[subset]).predict(features) for subset in subsets]
    )


def compute_aipw_scores(sample: Sample, fits_logger: bool, fold_count: int) -> np.ndarray:
    """Return cross-fitted augmented inverse-probability scores [row, action]."""
    features, rows = encode_frame(sample.frame), np.arange(len(sample.actions))
    scores, logger = np.zeros_like(sample.means), sample.logger.copy()
    for fold in range(fold_count):
        is_held_out = rows % fold_count == fold
        scores[is_held_out] = predict_by_action(
            BOOSTING, sample, ~is_held_out, features[is_held_out]
        )
        if fits_logger:
            CLASSIFIER.fit(features[~is_held_out], sample.actions[~is_held_out])
            logger[is_held_out] = CLASSIFIER.predict_proba(features[is_held_out]).clip(0.01)
    logged = rows, sample.actions
    scores[logged] += (sample.rewards - scores[logged]) / logger[logged]
    return scores


def predict_by_tree(sample: Sample, test_features: np.ndarray) -> np.ndarray:
    """Fit a tree to the doubly robust scores, with the depth that cross-validation prefers."""
    features, scores = encode_frame(sample.frame), compute_aipw_scores(sample, False, 2)
    scores -= scores.mean(axis=1, keepdims=True)
    rows = np.arange(len(scores))

    def fit_tree(depth: int, is_used: np.ndarray) -> DecisionTreeRegressor:
        tree = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=50, random_state=0)
        return tree.fit(features[is_used], scores[is_used])

    def validate_depth(depth: int) -> float:
        folds = (rows % 3 == fold for fold in range(3))
        return sum(
            scores[rows[fold], fit_tree(depth, ~fold).predict(features[fold]).argmax(axis=1)].sum()
            for fold in folds
        )

    return fit_tree(max(range(1, 5), key=validate_depth), rows >= 0).predict(test_features)


def compute_gain(probabilities: np.ndarray, test: Sample) -> float:
    return float(np.mean(np.sum((probabilities - test.logger) * test.means, axis=1)))


def measure_improvement(family: int, number: int, row_count: int, extra_count: int = 0) -> dict:
    task = BanditTask(family, number)
    sample = task.sample(row_count, np.random.default_rng([family, number, 1]), extra_count)
    test = task.sample(TEST_ROWS, np.random.default_rng([family, number, 2]), extra_count)
    result = mcx.improve_policy(read_log(sample), return_range=task.return_range, seed=number)
    gain = 0.0
    if result.changed_states:
        actions = range(task.action_count)
        gain = compute_gain(
            result.strategy.compute_probabilities(list_states(test.frame), actions), test
        )
    best = compute_gain(np.eye(task.action_count)[test.means.argmax(axis=1)], test)
    covers = result.gain.low <= gain <= result.gain.high
    return {"kind": task.kind, "best": best, "mcx": gain, "covers": covers}


def measure_baselines(family: int, number: int, row_count: int) -> dict:
    task = BanditTask(family, number)
    sample = task.sample(row_count, np.random.default_rng([family, number, 1]))
    test = task.sample(TEST_ROWS, np.random.default_rng([family, number, 2]))
    features, all_rows = encode_frame(test.frame), np.ones(row_count, bool)
    predictions = {
        "tree": predict_by_tree(sample, features),
        "boosting": predict_by_action(BOOSTING, sample, all_rows, features),
        "ridge": predict_by_action(RIDGE, sample, all_rows, features),
    }
    choices = np.eye(task.action_count)
    return {
        name: compute_gain(choices[each.argmax(axis=1)], test) for name, each in predictions.items()
    }


def run_cases(
    options: argparse.Namespace, function: Callable, count: int, *arguments
) -> pd.DataFrame:
    numbers = range(max(round(count * options.scale), 1))
    calls = (delayed(function)(options.family, number, *arguments) for number in numbers)
    return pd.DataFrame(Parallel(options.jobs)(calls))


def report_improvement(options: argparse.Namespace) -> Rows:
    """The mean share of the attainable gain, and the mean gain in points."""
    yield (
        "Rows",
        "Tasks",
        "mcx",
        "Tree",
        "Boosting",
        "Ridge",
        "Unsafe",
        "Coverage",
        "20 more columns",
    )
    for row_count, count in (2000, 48), (20_000, 24), (100_000, 8):
        cases = run_cases(options, measure_improvement, count, row_count)
        cases = cases.join(run_cases(options, measure_baselines, count, row_count))
        padded = run_cases(options, measure_improvement, count, row_count, 20)
        gains = cases[["mcx", "tree", "boosting", "ridge"]]
        shares = gains.div(cases.best, axis=0)
        yield (
            f"{row_count:,}",
            len(cases),
            *(f"{shares[name].mean():.0%} ({100 * gains[name].mean():.1f})" for name in gains),
            f"{np.mean(cases.mcx < -UNSAFE_LOSS):.0%}",
            f"{cases.covers.mean():.0%}",
            f"keeps {(padded.mcx / padded.best).mean() / shares.mcx.mean():.0%} "
            f"({padded.mcx.mean() / cases.mcx.mean():.0%})",
        )
        if options.each:
            print(
                shares.assign(padded=padded.mcx / padded.best).groupby(cases.kind).mean().round(2)
            )


def measure_three_steps(family: int, number: int) -> dict:
    task = ThreeStepTask(family, number)
    frame = task.play(task.choose_randomly, 50_000, np.random.default_rng([family, number]))
    columns = list(frame.columns[: frame.columns.get_loc("episode")])
    log = mcx.read_episodes(frame, state=columns)
    result = mcx.improve_policy(log, return_range=task.return_range, seed=number)

    def choose(covariates: pd.DataFrame) -> np.ndarray:
        return result.strategy.compute_probabilities(
            list_states(covariates), range(task.action_count)
        )

    logger, value, best = (
        task.play(function, 100_000, np.random.default_rng(0)).reward.sum() / 100_000
        for function in (task.choose_randomly, choose, task.choose_well)
    )
    return {"share": (value - logger) / (best - logger)}


def report_three_steps(options: argparse.Namespace) -> Rows:
    """The share of the attainable gain, from 50,000 episodes of three steps."""
    yield "Tasks", "Mean", "Worst"
    shares = run_cases(options, measure_three_steps, 6).share
    yield len(shares), f"{shares.mean():.0%}", f"{shares.min():.0%}"


def measure_estimate(family: int, number: int, row_count: int, fits_logger: bool) -> dict:
    task = BanditTask(family, number)
    sample = task.sample(row_count, np.random.default_rng([family, number, 3]))
    test = task.sample(400_000, np.random.default_rng([family, number, 4]))
    true_value = test.means[np.arange(400_000), 1 * (test.frame.number_1 > 0)].mean()
    log = read_log(sample, probability=None if fits_logger else "probability")
    target = mcx.Deterministic(lambda state: int(state[1] > 0))
    behaviour = CLASSIFIER if fits_logger else None
    result = mcx.estimate(log, target, return_range=task.return_range, behaviour=behaviour)
    scores = compute_aipw_scores(sample, fits_logger, 5)[
        np.arange(row_count), 1 * (sample.frame.number_1 > 0)
    ]
    return {
        "error": (result.value - true_value) ** 2,
        "baseline_error": (scores.mean() - true_value) ** 2,
        "covers": result.low <= true_value <= result.high,
        "reliable": result.reliable,
        "width": (result.high - result.low) / (2 * 1.96 * scores.std() / np.sqrt(row_count)),
        "is_randomised": task.is_randomised,
    }


def report_estimates(options: argparse.Namespace) -> Rows:
    """Ratios are to cross-fitted AIPW with boosting. Widths are the median and the largest."""
    yield (
        "Rows",
        "Probabilities",
        "Tasks",
        "Error",
        "Coverage",
        "Reliable",
        "Width, randomised",
        "Width, other",
    )
    for row_count, count in (2000, 80), (20_000, 24):
        for fits_logger in False, True:
            cases = run_cases(options, measure_estimate, count, row_count, fits_logger)
            widths = cases.width[cases.is_randomised], cases.width[~cases.is_randomised]
            yield (
                f"{row_count:,}",
                "fitted" if fits_logger else "logged",
                len(cases),
                f"{cases.error.mean() / cases.baseline_error.mean():.2f}",
                f"{cases.covers.mean():.0%}",
                f"{cases.reliable.mean():.0%}",
                *(f"{each.median():.2f} ({each.max():.2f})" for each in widths),
            )


def report_digits(options: argparse.Namespace) -> Rows:
    """Random guesses at the handwritten digits of scikit-learn, tested on other images."""
    images, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(options.family)
    test, training = np.split(rng.permutation(len(labels)), [400])
    rows = rng.choice(training, 20_000)
    actions = sample_actions(np.full((len(rows), 10), 0.1), rng)
    columns = 1.0 * (actions == labels[rows]), np.ones(len(rows), int), np.full(len(rows), 0.1)
    result = mcx.improve_policy(
        mcx.Episodes.from_arrays(images[rows], actions, *columns), return_range=(0, 1), seed=0
    )
    probabilities = result.strategy.compute_probabilities(list(map(tuple, images[test])), range(10))
    yield "Rows", "Accuracy"
    yield f"{len(rows):,}", f"{probabilities[np.arange(len(test)), labels[test]].mean():.1%}"


def report_speed(options: argparse.Namespace) -> Rows:
    """The time for 100,000 rows with 10 covariates."""
    tasks = (BanditTask(options.family, number) for number in range(1000))
    tasks = (task for task in tasks if task.number_count + task.category_count == 10)
    yield ("Kind", "Actions", "read_episodes", "estimate", "improve_policy")
    for _, task in zip(range(4), tasks, strict=False):
        sample, times = task.sample(100_000, np.random.default_rng(0)), [time.perf_counter()]
        log = read_log(sample)
        times.append(time.perf_counter())
        mcx.estimate(log, mcx.Deterministic(lambda state: 1), return_range=task.return_range)
        times.append(time.perf_counter())
        mcx.improve_policy(log, return_range=task.return_range, seed=0)
        times.append(time.perf_counter())
        yield (task.kind, task.action_count, *(f"{each:.1f} s" for each in np.diff(times)))


SECTIONS = {
    "improvement": report_improvement,
    "three_steps": report_three_steps,
    "estimates": report_estimates,
    "digits": report_digits,
    "speed": report_speed,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    parser.add_argument("--family", type=int, default=0, help="seed of the random tasks")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of tasks")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--each", action="store_true", help="list each kind of task")
    options = parser.parse_args()
    for name in options.sections or SECTIONS:
        print_table(SECTIONS[name].__doc__, SECTIONS[name](options))


if __name__ == "__main__":
    main()
