"""Other gradient-free optimisers, given zoom's surrogate loss and restarts.

Each minimises the surrogate loss with a small weight penalty until it stalls, then the true cost
until it stalls again, and then restarts. Its draws are scored on the true cost afterwards, untimed.
"""

import functools
import itertools
import time
from dataclasses import dataclass

import cma
import jax
import jax.numpy as jnp
import numpy as np
from array_costs import build_cost, jit_cost, list_layouts
from evosax.algorithms import CMA_ES, Sep_CMA_ES
from scipy.optimize import differential_evolution

from mcdist.methods.problem import Problem
from mcdist.methods.zoom.selection import compute_penalty
from mcdist.methods.zoom.tuning import ZoomTuning

BOUND = 5.0
TOLERANCE = 3e-3  # the relative gain that counts as progress
SURROGATE_FRACTION = 0.75  # of the remaining time, after which the true cost is used regardless


@dataclass(frozen=True)
class Setting:
    population: int
    width: float  # of the first generation
    strength: float  # of the surrogate's weight penalty
    max_stall_generations: int = 150  # generations without progress that count as a stall


@functools.cache
def find_fastest_cost(case, population):
    """The quickest NumPy or JAX version at this batch size."""
    batch = np.random.default_rng(0).normal(size=(population, case.weights)).astype("f4")
    versions = [build_cost(np, case, layout) for layout in list_layouts("numpy", case)]
    versions += [jit_cost(case, layout) for layout in list_layouts("jax", case)]

    def time_version(version):
        times = []
        for _ in range(6):
            start_time = time.perf_counter()
            version(batch)
            times.append(time.perf_counter() - start_time)
        return min(times)

    return min(versions, key=time_version)


class Stage:
    """One cost for an optimiser to minimise. Records each generation's best draw and its mean."""

    def __init__(self, case, setting, penalised, deadline, history):
        self.penalised = penalised
        self.cost_function = find_fastest_cost(case, setting.population)
        self.max_stall_generations, self.deadline, self.history = (
            setting.max_stall_generations,
            deadline,
            history,
        )
        self.record, self.stalled = np.inf, 0

    @property
    def is_over(self):
        return self.stalled >= self.max_stall_generations or time.perf_counter() >= self.deadline

    def evaluate_draws(self, draws):
        draws = np.asarray(draws, "f4").clip(-BOUND, BOUND)
        costs = self.penalised(np.asarray(self.cost_function(draws), "f4"), draws)
        best = costs.argmin()
        self.history.append((time.perf_counter(), draws[best].copy()))
        if len(self.history) % 8 == 0:
            self.history.append((time.perf_counter(), draws.mean(axis=0)))
        self.stalled += 1
        if costs[best] * (1 + TOLERANCE) < self.record:
            self.record, self.stalled = costs[best], 0
        return costs


def run_search(optimiser, case, problem: Problem, seed, seconds):
    """Return (seconds, true cost) at each improvement. `problem` is mcdist's form of `case`."""
    setting, history = optimiser.setting, []
    penalty = compute_penalty(problem, setting.strength, ZoomTuning())

    def penalised(costs, draws):
        return costs + (penalty.relative * costs + penalty.absolute) * (
            (draws * draws) @ problem.penalty_mask
        )

    for variant in (case.surrogate, case):
        find_fastest_cost(variant, setting.population)
    start_time = time.perf_counter()
    deadline = start_time + seconds
    for restart in itertools.count(1):
        now = time.perf_counter()
        if now >= deadline:
            break
        state = optimiser.create_state(1000 * seed + restart)
        switch = now + SURROGATE_FRACTION * (deadline - now)
        state = optimiser.run_stage(
            state, Stage(case.surrogate, setting, penalised, switch, history)
        )
        optimiser.run_stage(state, Stage(case, setting, lambda costs, _: costs, deadline, history))

    times, draws = (np.array(part) for part in zip(*history, strict=True))
    batches = np.array_split(draws, 1 + len(draws) // 64)
    costs = np.concatenate(list(map(build_cost(np, case), batches)))
    is_record = np.r_[True, costs[1:] < np.minimum.accumulate(costs)[:-1]]
    return np.c_[times - start_time, costs][is_record]


class Pycma:
    def __init__(self, size, setting):
        self.size, self.setting = size, setting

    def create_state(self, seed):
        options = {"popsize": self.setting.population, "seed": seed, "verbose": -9}
        options["CMA_diagonal"] = bool(self.size > 200)  # or it gets through few generations
        return cma.CMAEvolutionStrategy(np.zeros(self.size), self.setting.width, options)

    def run_stage(self, state, stage):
        while True:
            draws = state.ask()
            state.on_message(draws, stage.evaluate_draws(draws).tolist())
            if stage.is_over:
                return state


@functools.cache
def compile_strategy(strategy_class, size, population):
    """An evosax strategy as two compiled calls, so that a generation takes one dispatch."""
    strategy = strategy_class(population_size=population, solution=jnp.zeros(size))
    defaults = strategy.default_params

    def ask(key, state):
        key, subkey = jax.random.split(key)
        return key, *strategy.ask(subkey, state, defaults)

    def create_state(seed, width):
        key = jax.random.key(seed)
        return ask(key, strategy.init(key, jnp.zeros(size), defaults.replace(std_init=width)))

    def tell_and_ask(key, draws, state, costs):
        return ask(key, strategy.on_message(key, draws, costs, state, defaults)[0])

    def strengthen_types(function):  # or the second generation would compile again
        return lambda *given: jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), function(*given))

    create_state, tell_and_ask = (
        jax.jit(strengthen_types(create_state)),
        jax.jit(strengthen_types(tell_and_ask)),
    )
    state = create_state(0, 1.0)
    for _ in range(3):
        state = tell_and_ask(*state, np.arange(population, dtype="f4"))
    return create_state, tell_and_ask


class Evosax:
    def __init__(self, strategy_class, size, setting):
        self.setting = setting
        self.first, self.tell_and_ask = compile_strategy(strategy_class, size, setting.population)

    def create_state(self, seed):
        return self.first(seed, self.setting.width)

    def run_stage(self, state, stage):
        while True:
            state = self.tell_and_ask(*state, stage.evaluate_draws(state[1]))
            if stage.is_over:
                return state


class DifferentialEvolution:
    def __init__(self, size, setting):
        self.size, self.setting = size, setting

    def create_state(self, seed):
        random, shape = np.random.default_rng(seed), (self.setting.population, self.size)
        return random, random.normal(0, self.setting.width, shape).clip(-BOUND, BOUND)

    def run_stage(self, state, stage):
        random, population = state
        result = differential_evolution(
            lambda draws: stage.evaluate_draws(draws.T),
            [(-BOUND, BOUND)] * self.size,
            strategy="currenttobest1bin",
            mutation=(0.4, 0.9),
            recombination=0.95,
            init=population,
            callback=lambda intermediate_result: stage.is_over,
            vectorized=True,
            updating="deferred",
            polish=False,
            tol=0,
            maxiter=10**9,
            rng=random,
        )
        return random, result.population


PEERS = {
    "pycma": Pycma,
    "Sep-CMA": functools.partial(Evosax, Sep_CMA_ES),
    "CMA": functools.partial(Evosax, CMA_ES),
    "DE": DifferentialEvolution,
}
