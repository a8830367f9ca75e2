"""The paper's steps 1 to 7 in NumPy and in JAX, each at its best layout and batch size."""

import time

import jax
import jax.numpy as jnp
import numpy as np
from array_costs import build_cost, list_layouts

KEEP, BOUND = 100, 5


class BestDraws:
    def __init__(self, size):
        self.costs, self.weights = np.full(KEEP, np.inf, "f4"), np.zeros((KEEP, size), "f4")
        self.cutoff = np.inf

    def add_batch(self, costs, weights):
        """Merge the draws below the cutoff. Nearly every batch has none."""
        if len(better := np.flatnonzero(costs < self.cutoff)):
            costs = np.concatenate([self.costs, costs[better]])
            best = np.argpartition(costs, KEEP - 1)[:KEEP]
            self.weights = np.concatenate([self.weights, weights[better]])[best]
            self.costs, self.cutoff = costs[best], costs[best].max()


def build_numpy_sampler(case, layout, batch, best_draws):
    costs, random = build_cost(np, case, layout), np.random.Generator(np.random.SFC64(0))
    shape = (batch, case.weights)
    buffer = np.empty(shape[::-1] if layout == "last" else shape, "f4")
    weights = buffer.T if layout == "last" else buffer

    def run_step():
        random.random(out=buffer, dtype="f4")
        np.subtract(np.multiply(buffer, 2 * BOUND, out=buffer), BOUND, out=buffer)
        best_draws.add_batch(costs(weights), weights)
        return batch

    return run_step


def build_jax_sampler(case, layout, batch, best_draws):
    costs, last = build_cost(jnp, case, layout), layout == "last"
    batches = 16 if case.weights * len(case.inputs) * batch < 1e8 else 1
    shape = (batches, case.weights, batch) if last else (batches, batch, case.weights)
    keys = [jax.random.key(0)]

    @jax.jit
    def draw_and_score(key):
        key, subkey = jax.random.split(key)
        weights = jax.random.uniform(subkey, shape, "f4", -BOUND, BOUND)
        return key, jax.lax.map(lambda draws: costs(draws.T if last else draws), weights), weights

    def run_step():
        keys[0], batch_costs, weights = draw_and_score(keys[0])
        batch_costs, weights = np.asarray(batch_costs), np.asarray(weights)
        for index in np.flatnonzero(batch_costs.min(axis=1) < best_draws.cutoff):
            best_draws.add_batch(batch_costs[index], weights[index].T if last else weights[index])
        return batches * batch

    return run_step


def measure_rate(run_step, seconds):
    count, start_time = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start_time) < seconds:
        count += run_step()
    return count / elapsed


def measure_best_rate(case, library):
    """Return candidates per second, and the best draw with its cost, for checking."""
    sampler = build_numpy_sampler if library == "numpy" else build_jax_sampler
    cells = len(case.inputs) * max(case.sizes[1:])
    batches = {
        max(1, 2 ** round(np.log2(values / cells))) for values in (2**15, 2**17, 2**19, 2**21)
    }
    trials = []
    for layout in list_layouts(library, case):
        for batch in batches:
            best_draws = BestDraws(case.weights)
            run_step = sampler(case, layout, batch, best_draws)
            run_step()
            trials.append((measure_rate(run_step, 0.1), run_step, best_draws))
    _, run_step, best_draws = max(trials, key=lambda trial: trial[0])
    rate = max(measure_rate(run_step, 0.3) for _ in range(3))
    return rate, best_draws.weights[best_draws.costs.argmin()], best_draws.costs.min()
