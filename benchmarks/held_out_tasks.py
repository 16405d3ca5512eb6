"""More simulators for `RolloutPolicyIteration`.

The fishery, advertising, savings goal and heat pump shaped its horizon rule and its temperature.
The others played no part in choosing its constants.

| Task | Exercises |
|---|---|
| fishery | 50 actions, `gamma`, rewards of about 1e6, fields of about 1e5 and 0.1 |
| trade execution | masks, a time limit with the clock in the state, rewards of about 1e-4 |
| job sequencing | 30 fields that all matter equally, masks |
| loan approval | 30 fields with scales from 1e-3 to 1e5 |
| ride offers | durations |
| product trial | `memory`, masks, named actions, rewards of about 1e6 |
| advertising | an average reward whose payoffs take hundreds of steps |
| savings goal | one binary reward, after 40 steps |
| heat pump | an average cost, with two continuous fields and a switching cost, named actions |
| newsvendor | 50 actions, one step |
"""

import math

import numpy as np
from grid_model import GridModel, discretize_normal, iterate_columns
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import register_jitable
from scipy.optimize import brentq
from scipy.special import expit, ndtr
from scipy.stats import norm
from simulator_task import SimulatorTask


def build_fishery() -> SimulatorTask:
    """Harvest 0% to 49% of a stock with Beverton-Holt growth, at an autoregressive log price."""
    start = 60_000.0, 0.0  # tonnes, log price
    carrying_capacity = 200_000.0
    growth_factor = 1.5
    growth_deviation = 0.1
    mean_price = 100.0
    persistence = 0.7
    price_deviation = 0.15
    effort_cost = 3e6  # per unit of fishing mortality

    def step(state, action, rng):
        biomass, log_price = state
        share = action / 100
        profit = mean_price * math.exp(log_price) * share * biomass
        profit += effort_cost * math.log1p(-share)
        biomass *= 1 - share
        biomass *= growth_factor / (1 + (growth_factor - 1) * biomass / carrying_capacity)
        biomass *= math.exp(growth_deviation * rng.standard_normal())
        log_price = persistence * log_price + price_deviation * rng.standard_normal()
        return (biomass, log_price), profit, False

    def list_outcomes(state, action):
        biomass, log_price = state
        share = action / 100
        profit = mean_price * np.exp(log_price) * share * biomass + effort_cost * np.log1p(-share)
        escapement = biomass * (1 - share)
        median = growth_factor / (1 / escapement + (growth_factor - 1) / carrying_capacity)
        weights, nodes = discretize_normal(log_biomasses, np.log(median), growth_deviation)
        prices = discretize_normal(log_prices, persistence * log_price, price_deviation)
        for price_weight, price_node in iterate_columns(*prices):
            yield weights * price_weight, (np.exp(nodes), price_node), profit, False

    log_biomasses = math.log(start[0]) + 0.05 * np.arange(-24, 37)
    log_prices = np.linspace(-0.9, 0.9, 19)
    return SimulatorTask(
        reset=lambda rng: start,
        step=step,
        actions=50,
        gamma=0.95,
        optimum=27_828_700,
        source="dynamic program",
        heuristic_name="the best constant harvest rate",
        heuristic=lambda state: 16,
        model=GridModel((np.exp(log_biomasses), log_prices), (1.0, start), list_outcomes),
        sample_size=100_000,
    )


def build_trade_execution() -> SimulatorTask:
    """Sell a block of lots before a deadline, with quadratic impact and a forecast of the drift.

    Rewards are fractions of the block's value. The last step also sells the remaining lots.
    """
    lot_count = 60
    period_count = 30
    max_sale = 8
    impact = 2e-5  # per squared lot
    persistence = 0.8
    shock_deviation = 1e-4

    def step(state, sale, rng):
        lots, drift, period = state
        lots -= sale
        reward = drift * lots / lot_count - impact * sale**2
        if period == period_count - 1:
            reward -= impact * lots**2
        drift = persistence * drift + shock_deviation * rng.standard_normal()
        return (lots, drift, period + 1), reward, False

    def is_legal(state, sale):
        return sale <= state[0]

    def list_outcomes(state, sale):
        lots, drift, period = state
        lots = lots - sale
        is_last = period == period_count - 1
        reward = drift * lots / lot_count - impact * (sale**2 + is_last * lots**2)
        probabilities, nodes = discretize_normal(drifts, persistence * drift, shock_deviation)
        yield probabilities, (lots, nodes, period + 1), reward, is_last

    start = lot_count, 0.0, 0
    drifts = np.linspace(-7.5e-4, 7.5e-4, 31)
    axes = np.arange(lot_count + 1), drifts, np.arange(period_count)
    return SimulatorTask(
        reset=lambda rng: start,
        step=step,
        actions=max_sale + 1,
        is_legal=is_legal,
        time_limit=period_count,
        optimum=-2.331937e-3,
        source="dynamic program",
        heuristic_name="equal sales",
        heuristic=lambda state: min(state[0], lot_count // period_count),
        model=GridModel(axes, (1.0, start), list_outcomes, is_legal),
    )


def build_job_sequencing() -> SimulatorTask:
    """Minimise the weighted completion time of 15 jobs on one machine.

    A state is each job's mean processing time, then each weight. Both are 0 for a completed job.
    """
    job_count = 15
    low = 1.0
    high = 10.0
    empty_state = (0.0,) * (2 * job_count)

    def reset(rng):
        state = empty_state
        for field in range(2 * job_count):
            state = tuple_setitem(state, field, rng.uniform(low, high))
        return state

    def step(state, job, rng):
        cost = state[job] * rng.uniform(0.5, 1.5) * sum(state[job_count:])
        state = tuple_setitem(state, job, 0.0)
        state = tuple_setitem(state, job_count + job, 0.0)
        return state, -cost, max(state) == 0

    def make_priority_rule(weight_exponent):
        def choose_job(state):
            best_job = 0
            best_priority = 0.0
            for job in range(job_count):
                if state[job] > 0:
                    priority = state[job_count + job] ** weight_exponent / state[job]
                    if priority > best_priority:
                        best_job = job
                        best_priority = priority
            return best_job

        return choose_job

    # In the optimal order, a pair of jobs costs the smaller of two independent products of a time
    # and a weight. The mean of that minimum follows from the order statistics of one product.
    midpoints = low + (high - low) * (np.arange(500) + 0.5) / 500
    products = np.sort(np.outer(midpoints, midpoints), axis=None)
    pair_cost = -products @ np.diff(np.linspace(1, 0, len(products) + 1) ** 2)
    return SimulatorTask(
        reset=reset,
        step=step,
        actions=job_count,
        is_legal=lambda state, job: state[job] > 0,
        optimum=-(job_count * products.mean() + math.comb(job_count, 2) * pair_cost),
        source="Smith's rule (1956)",
        heuristic_name="shortest job first",
        heuristic=make_priority_rule(0),
        optimal_rule=make_priority_rule(1),
        sample_size=200_000,
    )


def build_loan_approval() -> SimulatorTask:
    """Grant at most 10 loans to 40 applicants, whose 28 features predict repayment.

    A state is the features, the loans left and the applicants left. Action 1 grants the loan.
    """
    feature_count = 28
    loan_count = 10
    applicant_count = 40
    interest = 300.0
    default_loss = 700.0
    intercept = 0.5
    parameter_rng = np.random.default_rng(0)
    scales = parameter_rng.permutation(np.geomspace(1e-3, 1e5, feature_count))
    means = scales * parameter_rng.uniform(0, 5, feature_count)
    effects = 0.3 * parameter_rng.standard_normal(feature_count)
    empty_features = (0.0,) * feature_count

    @register_jitable
    def sample_features(rng):
        features = empty_features
        for index in range(feature_count):
            feature = means[index] + scales[index] * rng.standard_normal()
            features = tuple_setitem(features, index, feature)
        return features

    @register_jitable
    def compute_repayment_probability(state):
        features = state[:feature_count]
        logit = intercept
        for index in range(feature_count):
            logit += effects[index] * (features[index] - means[index]) / scales[index]
        return 1 / (1 + math.exp(-logit))

    @register_jitable
    def compute_mean_profit(probability):
        return probability * interest - (1 - probability) * default_loss

    def reset(rng):
        return sample_features(rng) + (loan_count, applicant_count)  # noqa: RUF005 (for Numba)

    def step(state, action, rng):
        loans, applicants = state[feature_count:]
        is_repaid = rng.random() < compute_repayment_probability(state)
        profit = action * (interest if is_repaid else -default_loss)
        counts = loans - action, applicants - 1
        return sample_features(rng) + counts, profit, min(counts) == 0

    def approve_if_profitable(state):
        return int(compute_mean_profit(compute_repayment_probability(state)) > 0)

    def approve_above_opportunity_cost(state):
        loans, applicants = state[feature_count:]
        opportunity_cost = values[applicants - 1, loans] - values[applicants - 1, loans - 1]
        return int(compute_mean_profit(compute_repayment_probability(state)) > opportunity_cost)

    # The features matter only through the logit, which is normal.
    weights, nodes = discretize_normal(np.array([0, 0.005]), intercept, np.linalg.norm(effects))
    profits = compute_mean_profit(expit(nodes))
    values = np.zeros((applicant_count + 1, loan_count + 1))
    for applicants in range(applicant_count):
        surpluses = np.maximum(profits - np.diff(values[applicants])[:, None], 0)
        values[applicants + 1, 1:] = values[applicants, 1:] + surpluses @ weights
    return SimulatorTask(
        reset=reset,
        step=step,
        actions=2,
        optimum=values[-1, -1],
        source="dynamic program on the logit",
        heuristic_name="approve each profitable loan",
        heuristic=approve_if_profitable,
        optimal_rule=approve_above_opportunity_cost,
        sample_size=300_000,
    )


def build_ride_offers() -> SimulatorTask:
    """Maximise a driver's income per minute. Action 1 accepts the offer.

    A state is an offer: its fare, the minutes to the pickup, and the minutes of the trip.
    """
    mean_wait = 3.0
    max_pickup = 15.0
    min_trip = 5.0
    max_trip = 60.0
    base_fare = 3.0
    minute_fare = 0.6
    surge_deviation = 0.35

    @register_jitable
    def sample_offer(rng):
        trip = rng.uniform(min_trip, max_trip)
        fare = (base_fare + minute_fare * trip) * math.exp(surge_deviation * rng.standard_normal())
        return fare, rng.uniform(0.0, max_pickup), trip

    def step(state, action, rng):
        fare, pickup, trip = state
        duration = rng.exponential(mean_wait) + action * (pickup + trip)
        return sample_offer(rng), action * fare, False, duration

    def make_threshold_rule(rate):
        return lambda state: int(state[0] > rate * (state[1] + state[2]))

    def compute_surplus(rate):
        """Return the mean of max(fare - rate * minutes, 0), less the cost of the wait at `rate`."""
        quantiles = (np.arange(400) + 0.5) / 400
        trips = min_trip + (max_trip - min_trip) * quantiles
        medians = base_fare + minute_fare * trips
        costs = rate * (trips + max_pickup * quantiles[:, None])
        scores = np.log(medians / costs) / surge_deviation
        fares = medians * math.exp(surge_deviation**2 / 2) * ndtr(scores + surge_deviation)
        return (fares - costs * ndtr(scores)).mean() - rate * mean_wait

    optimum = brentq(compute_surplus, 0.1, 10)
    return SimulatorTask(
        reset=lambda rng: sample_offer(rng),
        step=step,
        actions=2,
        objective="average",
        optimum=optimum,
        source="the renewal-reward equation",
        heuristic_name="accept at the tariff per minute",
        heuristic=make_threshold_rule(minute_fare),
        optimal_rule=make_threshold_rule(optimum),
        sample_size=10_000_000,
    )


def build_product_trial() -> SimulatorTask:
    """Buy noisy tests of a product's hidden profit, then launch or abandon it.

    `memory` holds the profit. A state is its posterior mean and the number of tests.
    """
    prior_deviation = 2e6
    noise_deviation = 4e6
    test_cost = 15_000.0
    max_tests = 30
    abandon, launch, test = range(3)
    precisions = prior_deviation**-2 + np.arange(max_tests + 2) * noise_deviation**-2

    def reset(rng, memory):
        memory[0] = prior_deviation * rng.standard_normal()
        return 0.0, 0

    def step(state, action, rng, memory):
        mean, test_count = state
        if action != test:
            return state, memory[0] if action == launch else 0.0, True
        result = memory[0] + noise_deviation * rng.standard_normal()
        mean += (result - mean) / (noise_deviation**2 * precisions[test_count + 1])
        return (mean, test_count + 1), -test_cost, False

    def is_legal(state, action):
        return (action != test) | (state[1] < max_tests)

    def list_outcomes(state, action):
        mean, test_count = state
        deviation = np.sqrt(1 / precisions[test_count] - 1 / precisions[test_count + 1])
        probabilities, nodes = discretize_normal(means, mean, deviation)
        reward = mean * (action == launch) - test_cost * (action == test)
        yield probabilities, (nodes, test_count + 1), reward, action != test

    def run_fixed_trial(state):
        mean, test_count = state
        return test if test_count < 8 else launch if mean > 0 else abandon

    means = np.linspace(-9e6, 9e6, 721)
    return SimulatorTask(
        reset=reset,
        step=step,
        actions=("abandon", "launch", "test"),
        is_legal=is_legal,
        memory=np.zeros(1),
        optimum=588_959.8,
        source="dynamic program on the posterior",
        heuristic_name="the best fixed number of tests",
        heuristic=run_fixed_trial,
        model=GridModel(
            (means, np.arange(max_tests + 1)), (1.0, (0.0, 0)), list_outcomes, is_legal
        ),
        sample_size=4_000_000,
    )


def build_advertising() -> SimulatorTask:
    """Nerlove and Arrow's model: advertisements add goodwill, which decays by 0.5% a day.

    At the optimum, half of an advertisement's revenue arrives more than 138 days after its cost.
    """
    retention = 0.995
    revenue_factor = 10.0  # times the square root of the goodwill
    median_price = 60.0
    persistence = 0.8
    price_deviation = 0.2
    start = 100.0, 0.0  # goodwill, log price

    def step(state, purchase, rng):
        goodwill, log_price = state
        cost = purchase * median_price * math.exp(log_price)
        reward = revenue_factor * math.sqrt(goodwill) - cost
        log_price = persistence * log_price + price_deviation * rng.standard_normal()
        return (retention * goodwill + purchase, log_price), reward, False

    def list_outcomes(state, purchase):
        goodwill, log_price = state
        reward = revenue_factor * np.sqrt(goodwill) - purchase * median_price * np.exp(log_price)
        weights, nodes = discretize_normal(log_prices, persistence * log_price, price_deviation)
        yield weights, (retention * goodwill + purchase, nodes), reward, False

    log_prices = np.linspace(-1.5, 1.5, 61)
    return SimulatorTask(
        reset=lambda rng: start,
        step=step,
        actions=4,
        objective="average",
        optimum=102.6395,
        source="dynamic program",
        heuristic_name="the best constant purchase",
        heuristic=lambda state: 1,
        model=GridModel((np.linspace(0, 600, 201), log_prices), (1.0, start), list_outcomes),
        sample_size=20_000_000,
    )


def build_savings_goal() -> SimulatorTask:
    """Choose the equity share each quarter. The reward is 1 if the final wealth reaches a goal."""
    start = 100_000.0, 0
    goal = 160_000.0
    quarter_count = 40
    equity_shares = np.linspace(0, 1, 6)
    deviations = np.hypot(0.09 * equity_shares, 0.015 * (1 - equity_shares))
    drifts = 0.006 + 0.014 * equity_shares - deviations**2 / 2

    def step(state, action, rng):
        wealth, quarter = state
        wealth *= math.exp(drifts[action] + deviations[action] * rng.standard_normal())
        is_last = quarter + 1 == quarter_count
        return (wealth, quarter + 1), 1.0 if is_last and wealth >= goal else 0.0, is_last

    def list_outcomes(state, action):
        wealth, quarter = state
        mean = np.log(wealth) + drifts[action]
        is_last = quarter + 1 == quarter_count
        reward = is_last * ndtr((mean - math.log(goal)) / deviations[action])
        probabilities, nodes = discretize_normal(log_wealths, mean, deviations[action])
        yield probabilities, (np.exp(nodes), quarter + 1), reward, is_last

    log_wealths = math.log(start[0]) + 0.008 * np.arange(-225, 276)
    axes = np.exp(log_wealths), np.arange(quarter_count)
    return SimulatorTask(
        reset=lambda rng: start,
        step=step,
        actions=len(equity_shares),
        optimum=0.774701,
        source="dynamic program",
        heuristic_name="the best constant share",
        heuristic=lambda state: 5,
        model=GridModel(axes, (1.0, start), list_outcomes),
    )


def build_heat_pump() -> SimulatorTask:
    """Trade off energy, discomfort and changes of level. A state is indoors, outdoors, level."""
    set_point = 20.0
    loss_rate = 0.1
    level_heat = 0.8
    levels = "off", "low", "medium", "high"
    level_count = len(levels)
    energy_cost = 0.3
    discomfort_cost = 0.2
    switching_cost = 0.3
    mean_outdoor = 6.0
    persistence = 0.95
    indoor_deviation = 0.2
    outdoor_deviation = 1.2
    start = set_point, mean_outdoor, 0

    @register_jitable
    def compute_means(state, level):
        """Return the mean next temperatures, indoors and outdoors, and the reward."""
        indoor, outdoor, previous_level = state
        cost = energy_cost * level + switching_cost * (level != previous_level)
        cost = cost + discomfort_cost * (indoor - set_point) ** 2
        indoor = indoor + loss_rate * (outdoor - indoor) + level_heat * level
        return indoor, mean_outdoor + persistence * (outdoor - mean_outdoor), -cost

    def step(state, level, rng):
        indoor, outdoor, reward = compute_means(state, level)
        indoor += indoor_deviation * rng.standard_normal()
        outdoor += outdoor_deviation * rng.standard_normal()
        return (indoor, outdoor, level), reward, False

    def list_outcomes(state, level):
        indoor, outdoor, reward = compute_means(state, level)
        weights, nodes = discretize_normal(indoors, indoor, indoor_deviation)
        weather = discretize_normal(outdoors, outdoor, outdoor_deviation)
        for outdoor_weight, outdoor_node in iterate_columns(*weather):
            yield weights * outdoor_weight, (nodes, outdoor_node, level), reward, False

    def follow_thermostat(state):
        """Keep the level within a deadband, and otherwise offset the loss and half the error."""
        indoor, outdoor, level = state
        error = set_point - indoor
        if abs(error) < 1.0:
            return level
        heat = loss_rate * (indoor - outdoor) + error / 2
        return max(0, min(round(heat / level_heat), level_count - 1))

    indoors = np.linspace(14.05, 25.05, 111)
    outdoors = np.linspace(-12, 24, 37)
    axes = indoors, outdoors, np.arange(level_count)
    return SimulatorTask(
        reset=lambda rng: start,
        step=step,
        actions=levels,
        objective="average",
        optimum=-0.621875,
        source="dynamic program",
        heuristic_name="a thermostat with a deadband",
        heuristic=follow_thermostat,
        model=GridModel(axes, (1.0, start), list_outcomes),
        sample_size=20_000_000,
    )


def build_newsvendor() -> SimulatorTask:
    """Order 0 to 49 units that sell at 1, against a normal demand. A state is (mean, cost)."""
    mean_range = 15.0, 35.0
    cost_range = 0.2, 0.8
    relative_deviation = 0.2
    orders = np.arange(50)

    def step(state, order, rng):
        mean, cost = state
        return state, min(order, rng.normal(mean, relative_deviation * mean)) - cost * order, True

    def list_outcomes(state, order):
        mean, cost = state
        deviation = relative_deviation * mean
        score = (order - mean) / deviation
        sales = order - deviation * (score * ndtr(score) + norm.pdf(score))
        yield 1.0, state, sales - cost * order, True

    quantiles = (np.arange(200) + 0.5) / 200
    axes = tuple(low + (high - low) * quantiles for low, high in (mean_range, cost_range))
    starts = tuple(field.ravel() for field in np.meshgrid(*axes))
    ((_, _, profits, _),) = list_outcomes([field[:, None] for field in starts], orders)
    return SimulatorTask(
        reset=lambda rng: (rng.uniform(*mean_range), rng.uniform(*cost_range)),
        step=step,
        actions=len(orders),
        optimum=profits.max(axis=1).mean(),
        source="the normal loss function",
        heuristic_name="order the mean demand",
        heuristic=lambda state: round(state[0]),
        model=GridModel(axes, (np.full(len(profits), 1 / len(profits)), starts), list_outcomes),
    )


TASKS = {
    "fishery": build_fishery(),
    "trade execution": build_trade_execution(),
    "job sequencing": build_job_sequencing(),
    "loan approval": build_loan_approval(),
    "ride offers": build_ride_offers(),
    "product trial": build_product_trial(),
    "advertising": build_advertising(),
    "savings goal": build_savings_goal(),
    "heat pump": build_heat_pump(),
    "newsvendor": build_newsvendor(),
}
