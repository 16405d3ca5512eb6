"""The simulators on which the constants of `RolloutPolicyIteration` were chosen."""

import math
from collections.abc import Callable

import numpy as np
from grid_model import GridModel, discretize_normal
from scipy.stats import poisson
from simulator_task import SimulatorTask

MEAN_DEMAND = 5.0
MAX_ORDER = 15
MAX_STOCK = 999


def make_capped_base_stock(level: int, cap: int) -> Callable:
    """Return the rule that raises the inventory position to `level`, by at most `cap`."""
    return lambda state: max(0, min(level - sum(state), cap))


def make_lost_sales_step(penalty: int) -> Callable:
    """A state is the stock, then the outstanding orders, oldest first. Holding a unit costs 1."""

    def step(state, order, rng):
        surplus = state[0] - rng.poisson(MEAN_DEMAND)
        cost = surplus if surplus > 0 else -penalty * surplus
        stock = min(max(surplus, 0) + state[1], MAX_STOCK)
        return (stock,) + state[2:] + (order,), -float(cost), False  # noqa: RUF005 (for Numba)

    return step


def build_lost_sales() -> SimulatorTask:
    lead_time = 4
    penalty = 4
    start = (0,) * lead_time
    demands = np.arange(24)
    probabilities = poisson.pmf(demands, MEAN_DEMAND)
    probabilities /= probabilities.sum()

    def list_outcomes(state, order):
        stock, arrival, *pipeline = state
        surplus = stock - demands
        next_state = np.maximum(surplus, 0) + arrival, *pipeline, order
        yield probabilities, next_state, np.minimum(-surplus, penalty * surplus), False

    # A good policy holds under 30 units. Clipping at 40 understates only gaps that are large.
    axes = np.arange(41), *[np.arange(MAX_ORDER + 1)] * (lead_time - 1)
    return SimulatorTask(
        reset=lambda rng: start,
        step=make_lost_sales_step(penalty),
        actions=MAX_ORDER + 1,
        objective="average",
        state_shape=(MAX_STOCK + 1, *map(len, axes[1:])),
        optimum=-4.7285,
        source="dynamic program; Zipkin (2008) has 4.73",
        heuristic_name="capped base stock",
        heuristic=make_capped_base_stock(26, 5),
        model=GridModel(axes, (1.0, start), list_outcomes),
        sample_size=50_000_000,
    )


def build_airline_pricing() -> SimulatorTask:
    """At most one seat sells in a period. Customers accept higher fares nearer to departure."""
    seat_count = 50
    period_count = 400
    fare_increment = 50.0

    def step(state, action, rng):
        seats, period = state
        fare = fare_increment * (action + 1)
        sales = int(rng.random() < 0.6 * math.exp(-fare / (100 + period / 2)))
        seats -= sales
        period += 1
        return (seats, period), fare * sales, seats == 0 or period == period_count

    def list_outcomes(state, action):
        seats, period = state
        fare = fare_increment * (action + 1)
        sale_probability = 0.6 * np.exp(-fare / (100 + period / 2))
        for sales, probability in enumerate([1 - sale_probability, sale_probability]):
            terminated = (seats == sales) | (period + 1 == period_count)
            yield probability, (seats - sales, period + 1), fare * sales, terminated

    axes = np.arange(1, seat_count + 1), np.arange(period_count)
    return SimulatorTask(
        reset=lambda rng: (seat_count, 0),
        step=step,
        actions=10,
        state_shape=(seat_count + 1, period_count + 1),
        optimum=15325.45,
        source="dynamic program",
        heuristic_name="the best single fare",
        heuristic=lambda state: 5,
        model=GridModel(axes, (1.0, (seat_count, 0)), list_outcomes),
        sample_size=200_000,
    )


def compute_turn_probabilities(target: int, length: int) -> np.ndarray:
    """Return the distribution of the points of a turn of Pig that holds at `target`."""
    probabilities = np.zeros(length)
    probabilities[0] = 1
    for total in range(target):
        probabilities[total + 2 : total + 7] += probabilities[total] / 6
    probabilities[:target] = 0
    probabilities[0] = 1 - probabilities.sum()
    return probabilities


def build_pig() -> SimulatorTask:
    """The dice game, moving first against the heuristic. The return is 1 for a win."""
    goal = 100
    threshold = 20
    hold, roll = range(2)

    def step(state, action, rng):
        score, opponent_score, points = state
        die = rng.integers(1, 7)
        if action == roll and die != 1:
            points += die
            has_won = score + points >= goal
            return (score, opponent_score, points), 1.0 if has_won else 0.0, has_won
        if action == hold:
            score += points
        target = min(threshold, goal - opponent_score)
        opponent_points = 0
        while opponent_points < target:
            die = rng.integers(1, 7)
            if die == 1:
                opponent_points = 0
                break
            opponent_points += die
        opponent_score += opponent_points
        return (score, opponent_score, 0), 0.0, opponent_score >= goal

    def list_outcomes(state, action):
        score, opponent_score, points = state
        is_reachable = score + points < goal
        is_roll = action == roll
        next_points = points + np.arange(2, 7)
        has_won = score + next_points >= goal
        yield is_reachable * is_roll / 6, (score, opponent_score, next_points), has_won, has_won

        # The opponent's other totals win the game, which ends it with reward 0.
        totals = np.array([0, *range(threshold, threshold + 6)])
        targets = np.minimum(threshold, goal - np.arange(goal))
        turns = np.array([compute_turn_probabilities(t, threshold + 6)[totals] for t in targets])
        probabilities = is_reachable * np.where(is_roll, 1 / 6, 1) * turns[opponent_score[:, 0]]
        next_state = score + points * ~is_roll, opponent_score + totals, 0
        yield probabilities, next_state, 0.0, opponent_score + totals >= goal

    return SimulatorTask(
        reset=lambda rng: (0, 0, 0),
        step=step,
        actions=2,
        state_shape=(goal,) * 3,
        optimum=0.58737,
        source="dynamic program",
        heuristic_name="hold at 20",
        heuristic=lambda state: roll if state[2] < threshold else hold,
        model=GridModel((np.arange(goal),) * 3, (1.0, (0, 0, 0)), list_outcomes),
        sample_size=2_000_000,
    )


def build_queue_routing() -> SimulatorTask:
    """A step is one event of two uniformised queues. Action 1 sends an arrival to the slow one."""
    arrival_rate = 0.45
    fast_rate = 0.35

    def step(state, action, rng):
        fast_length, slow_length = state
        reward = -float(fast_length + slow_length)
        draw = rng.random()
        if draw < arrival_rate:
            fast_length += 1 - action
            slow_length += action
        elif draw < arrival_rate + fast_rate:
            fast_length = max(fast_length - 1, 0)
        else:
            slow_length = max(slow_length - 1, 0)
        return (fast_length, slow_length), reward, False

    def list_outcomes(state, action):
        fast_length, slow_length = state
        reward = -(fast_length + slow_length)
        yield arrival_rate, (fast_length + 1 - action, slow_length + action), reward, False
        yield fast_rate, (fast_length - 1, slow_length), reward, False
        yield 1 - arrival_rate - fast_rate, (fast_length, slow_length - 1), reward, False

    return SimulatorTask(
        reset=lambda rng: (0, 0),
        step=step,
        actions=2,
        objective="average",
        optimum=-5.1828,
        source="dynamic program",
        heuristic_name="shortest queue",
        heuristic=lambda state: int(state[1] < state[0]),
        model=GridModel((np.arange(100),) * 2, (1.0, (0, 0)), list_outcomes),
        sample_size=50_000_000,
    )


def fit_continuation_values(prices: np.ndarray, payoffs: np.ndarray) -> np.ndarray:
    """Return a cubic in the price for each row of `prices`, by Longstaff and Schwartz's method."""
    coefficients = np.zeros((len(prices), 4))
    returns = payoffs[-1]
    for row in reversed(range(len(prices) - 1)):
        is_in_the_money = payoffs[row] > 0
        coefficients[row] = np.polyfit(prices[row, is_in_the_money], returns[is_in_the_money], 3)
        is_exercised = is_in_the_money & (payoffs[row] > np.polyval(coefficients[row], prices[row]))
        returns = np.where(is_exercised, payoffs[row], returns)
    return coefficients


def build_american_put() -> SimulatorTask:
    """The first case of Longstaff and Schwartz (2001), table 1. Action 1 exercises the option."""
    spot = 36.0
    strike = 40.0
    date_count = 50
    rate = 0.06 / date_count
    deviation = 0.2 / math.sqrt(date_count)
    drift = rate - deviation**2 / 2

    def reset(rng):
        return spot * math.exp(drift + deviation * rng.standard_normal()), 1

    def step(state, action, rng):
        price, date = state
        if action == 0 and date < date_count:
            price *= math.exp(drift + deviation * rng.standard_normal())
            return (price, date + 1), 0.0, False
        return state, math.exp(-rate * date) * max(strike - price, 0.0), True

    def compute_payoffs(price, date):
        return np.exp(-rate * date) * np.maximum(strike - price, 0)

    def list_outcomes(state, action):
        price, date = state
        terminated = (action == 1) | (date == date_count)
        probabilities, nodes = discretize_normal(log_prices, np.log(price) + drift, deviation)
        reward = terminated * compute_payoffs(price, date)
        yield probabilities, (np.exp(nodes), date + 1), reward, terminated

    def choose_by_regression(state):
        price, date = state
        continuation_value = 0.0
        for coefficient in coefficients[date - 1]:
            continuation_value = continuation_value * price + coefficient
        payoff = math.exp(-rate * date) * (strike - price)
        return int(payoff > max(continuation_value, 0.0))

    dates = np.arange(1, date_count + 1)
    log_returns = np.random.default_rng(0).normal(drift, deviation, (date_count, 50_000))
    paths = spot * np.exp(log_returns.cumsum(axis=0))
    coefficients = fit_continuation_values(paths, compute_payoffs(paths, dates[:, None]))
    log_prices = math.log(spot) + np.linspace(-0.9, 0.9, 601)
    probabilities, nodes = discretize_normal(log_prices, math.log(spot) + drift, deviation)
    start = probabilities, (np.exp(nodes), 1)
    return SimulatorTask(
        reset=reset,
        step=step,
        actions=2,
        optimum=4.4778,
        source="dynamic program; Longstaff and Schwartz (2001) have 4.478",
        heuristic_name="least squares",
        heuristic=choose_by_regression,
        model=GridModel((np.exp(log_prices), dates), start, list_outcomes),
        sample_size=2_000_000,
    )


def build_max_call() -> SimulatorTask:
    """A call on the maximum of five independent assets, with 9 exercise dates in 3 years."""
    strike = 100.0
    last_date = 9
    rate = 0.05 / 3
    dividend_yield = 0.1 / 3
    deviation = 0.2 / math.sqrt(3)
    drift = rate - dividend_yield - deviation**2 / 2

    def step(state, action, rng):
        date = state[5]
        if action == 1 or date == last_date:
            return state, math.exp(-rate * date) * max(max(state[:5]) - strike, 0.0), True
        next_state = (
            state[0] * math.exp(drift + deviation * rng.standard_normal()),
            state[1] * math.exp(drift + deviation * rng.standard_normal()),
            state[2] * math.exp(drift + deviation * rng.standard_normal()),
            state[3] * math.exp(drift + deviation * rng.standard_normal()),
            state[4] * math.exp(drift + deviation * rng.standard_normal()),
            date + 1,
        )
        return next_state, 0.0, False

    return SimulatorTask(
        reset=lambda rng: (strike, strike, strike, strike, strike, 0),
        step=step,
        actions=2,
        optimum=26.159,
        source="Becker, Cheridito and Jentzen (2019)",
        heuristic_name="no early exercise",
        heuristic=lambda state: 0,
        sample_size=10_000_000,
    )


def build_battery() -> SimulatorTask:
    """Trade up to 2 units an hour, at a sinusoidal price with an autoregressive residual."""
    capacity = 10
    max_flow = 2
    efficiency = 0.9
    persistence = 0.8
    shock_deviation = 9.0
    stationary_deviation = 15.0
    hour_count = 24
    mean_prices = 50 + 20 * np.sin(2 * np.pi * np.arange(hour_count) / hour_count)

    def step(state, action, rng):
        charge, residual, hour = state
        next_charge = min(max(charge + action - max_flow, 0), capacity)
        flow = next_charge - charge
        purchase = flow / efficiency if flow > 0 else flow * efficiency
        reward = -purchase * (mean_prices[hour] + residual)
        residual = persistence * residual + shock_deviation * rng.standard_normal()
        return (next_charge, residual, (hour + 1) % hour_count), reward, False

    def list_outcomes(state, action):
        charge, residual, hour = state
        next_charge = np.clip(charge + action - max_flow, 0, capacity)
        flow = next_charge - charge
        purchase = np.maximum(flow / efficiency, flow * efficiency)
        probabilities, nodes = discretize_normal(residuals, persistence * residual, shock_deviation)
        next_state = next_charge, nodes, (hour + 1) % hour_count
        yield probabilities, next_state, -purchase * (mean_prices[hour] + residual), False

    def follow_schedule(state):
        """Sell in the five hours with the highest mean price, and buy in those with the lowest."""
        hour = state[2]
        return 0 if 4 <= hour <= 8 else 2 * max_flow if 16 <= hour <= 20 else max_flow

    residuals = np.linspace(-75, 75, 151)
    probabilities, nodes = discretize_normal(residuals, 0.0, stationary_deviation)
    axes = np.arange(capacity + 1), residuals, np.arange(hour_count)
    return SimulatorTask(
        reset=lambda rng: (0, stationary_deviation * rng.standard_normal(), 0),
        step=step,
        actions=2 * max_flow + 1,
        objective="average",
        optimum=12.936,
        source="dynamic program",
        heuristic_name="a daily schedule",
        heuristic=follow_schedule,
        model=GridModel(axes, (probabilities, (0, nodes, 0)), list_outcomes),
        sample_size=50_000_000,
    )


def build_mountain_car() -> SimulatorTask:
    """The dynamics of MountainCar-v0. Good policies exceed `optimum`, so their gap is negative."""
    max_speed = 0.07
    min_position = -1.2
    goal_position = 0.5

    def step(state, action, rng):
        position, velocity = state
        acceleration = 0.001 * (action - 1) - 0.0025 * math.cos(3 * position)
        velocity = max(-max_speed, min(velocity + acceleration, max_speed))
        if position + velocity <= min_position:
            return (min_position, 0.0), -1.0, False
        return (position + velocity, velocity), -1.0, position + velocity >= goal_position

    return SimulatorTask(
        reset=lambda rng: (rng.uniform(-0.6, -0.4), 0.0),
        step=step,
        actions=3,
        time_limit=200,
        optimum=-110.0,
        source="Gymnasium's reward threshold",
        heuristic_name="accelerate along the velocity",
        heuristic=lambda state: 2 if state[1] >= 0 else 0,
        sample_size=50_000,
    )


TASKS = {
    "lost sales": build_lost_sales(),
    "airline pricing": build_airline_pricing(),
    "pig": build_pig(),
    "queue routing": build_queue_routing(),
    "American put": build_american_put(),
    "max-call": build_max_call(),
    "battery": build_battery(),
    "mountain car": build_mountain_car(),
}
