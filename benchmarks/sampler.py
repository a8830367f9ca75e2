"""The sampler's speed on one core. Name the sections to run, or none for all.

moves      moves a second. With --peer FILE.py, beside that file's
           fit_predict(inputs, targets, test inputs, has classes, units, sweeps, chains)
nuts       the time to reach the test loss of NumPyro's NUTS, on the same network and priors
growth     time and memory against rows, columns and classes
predict    rows a second, beside CatBoost
"""

import argparse
import runpy
import tracemalloc
import warnings
from dataclasses import replace

import harness
import numpy as np
import tables
from sklearn.datasets import make_classification
from sklearn.preprocessing import StandardScaler

import mcdist
from mcdist.config import TrainConfig
from mcdist.methods.protocol import SchedulingLimits
from mcdist.methods.samplers.mcmc.search import McmcSearch
from mcdist.runs.request import build_network_setup

UNITS = 16
NUTS_TABLES = ("OJ", "HMDA", "vehicle", "concrete", "Carseats", "airfoil")
NUTS_DRAWS = 200  # after as many to warm up
NUTS_DEPTHS = (5, 7)
PREDICTED_ROWS = 200_000


def train_model(inputs, targets, has_classes, **options):
    task = "classify" if has_classes else "regress"
    return mcdist.train(inputs, targets, task=task, method="mcmc", workers=1, **options)


def measure_moves(peer):
    """Every move sees every row here, so there is no warm-up and no fold is left out."""
    rows, features, sweeps = 4000, 16, 200
    harness.print_heading(f"Moves a second, {rows:,} rows", "targets", "mcdist", "peer", "ratio")
    random = np.random.default_rng(0)
    inputs = random.normal(size=(rows, features))
    for name, classes in (("numbers", 0), ("two classes", 2), ("ten classes", 10)):
        scores = np.tanh(inputs @ random.normal(size=(features, 10))) + random.normal(
            size=(rows, 10)
        )
        targets = scores[:, :classes].argmax(axis=1) if classes else scores[:, 0]
        task = "classify" if classes else "regress"
        settings = TrainConfig(task=task, hidden=UNITS, sweeps=sweeps, chains=1, vote=16)
        search = build_network_setup(inputs, settings, targets).create_searches()[0]
        assert isinstance(search, McmcSearch)
        search = replace(search, tuning=replace(search.tuning, warmup_end=1e-9, holdout_end=0.0))
        (chain,) = search.plan_tasks(search.create_state(), [], SchedulingLimits(1, np.inf, 0))
        count = chain.run_task(search).counts.samples
        rate = count / min(harness.time_call(chain.run_task, search)[1] for _ in range(3))
        if not peer:
            harness.print_row(name, f"{rate:,.0f}", "", "")
            continue
        arguments = (inputs, targets, inputs[:1], bool(classes), UNITS, sweeps, 1)
        peer_rate = count / min(harness.time_call(peer, *arguments)[1] for _ in range(4))
        harness.print_row(name, f"{rate:,.0f}", f"{peer_rate:,.0f}", f"{rate / peer_rate:.2f}")


def run_nuts(split, depth):
    """Return the test loss of one chain's ensemble, and its seconds without compilation."""
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions
    from numpyro.infer.hmc import hmc
    from numpyro.infer.util import initialize_model

    inputs, test_inputs = split.to_numeric()
    scaler = StandardScaler().fit(inputs)
    inputs, test_inputs = scaler.transform(inputs), scaler.transform(test_inputs)
    outputs = split.targets.max() + 1 if split.has_classes else 1
    mean, scale = split.targets.mean(), split.targets.std()

    def sample_layer(name, sources, units, shape, rate):
        """Not centred, which suits NUTS."""
        variance = numpyro.sample(f"{name} variance", distributions.Exponential(rate))
        factors = numpyro.sample(
            f"{name} factors", distributions.Gamma(shape, shape).expand([sources])
        )
        raw = numpyro.sample(f"{name} raw", distributions.Normal().expand([sources + 1, units]))
        return raw[:-1] * jnp.sqrt(variance / factors)[:, None], raw[-1]

    def forward(rows):
        weights, biases = sample_layer("hidden", rows.shape[1], UNITS, 1.0, rows.shape[1] + 1.0)
        activations = jnp.tanh(rows @ weights + biases)
        weights, biases = sample_layer("output", UNITS, outputs, 2.0, 1.0)
        return activations @ weights + 3 * biases

    def model():
        scores = forward(inputs)
        if split.has_classes:
            numpyro.sample("targets", distributions.Categorical(logits=scores), obs=split.targets)
        else:
            noise = numpyro.sample("noise", distributions.HalfNormal())
            standardised = (split.targets - mean) / scale
            numpyro.sample("targets", distributions.Normal(scores[:, 0], noise), obs=standardised)

    start = initialize_model(jax.random.key(0), model, init_strategy=numpyro.infer.init_to_median)
    begin, step = hmc(start.potential_fn, algo="NUTS")
    state = begin(start.param_info, NUTS_DRAWS, max_tree_depth=depth, rng_key=jax.random.key(1))

    def predict_point(point):
        values = start.postprocess_fn(point)
        scores = numpyro.handlers.substitute(forward, values)(test_inputs)
        return jax.nn.softmax(scores) if split.has_classes else scores[:, 0] * scale + mean

    def predict_ensemble(state):
        def advance(state, _):
            state = step(state)
            return state, state.z

        points = jax.lax.scan(advance, state, length=2 * NUTS_DRAWS)[1]
        return jax.vmap(predict_point)(
            jax.tree.map(lambda values: values[NUTS_DRAWS::3], points)
        ).mean(axis=0)

    compiled = jax.jit(predict_ensemble).lower(state).compile()
    predicted, seconds = harness.time_call(lambda: np.asarray(compiled(state)))
    return split.compute_loss(predicted), seconds


def compare_nuts(_):
    columns = ("table", "tree depth", "NUTS's loss", "seconds", "our loss", "seconds", "ratio")
    harness.print_heading(
        f"{UNITS} tanh units: sweeps double until NUTS's loss is reached", *columns
    )
    for name in NUTS_TABLES:
        split, results = tables.load_split(name, 0), {}
        inputs, test_inputs = split.to_numeric()

        def run_sampler(sweeps):
            run = train_model(
                inputs, split.targets, split.has_classes, hidden=UNITS, vote=64, sweeps=sweeps
            )
            predict = run.predict_proba if split.has_classes else run.predict
            return split.compute_loss(predict(test_inputs)), run.summary["seconds"]

        run_sampler(1)
        for depth in NUTS_DEPTHS:
            target_loss, nuts_seconds = run_nuts(split, depth)
            for sweeps in 25 * 2 ** np.arange(12):
                loss, seconds = results[sweeps] = results.get(sweeps) or run_sampler(int(sweeps))
                if loss <= target_loss or seconds > nuts_seconds:
                    break
            ratio = f"{seconds / nuts_seconds:.2f}" if loss <= target_loss else "not reached"
            cells = (f"{target_loss:.4g}", f"{nuts_seconds:.2f}", f"{loss:.4g}", f"{seconds:.2f}")
            harness.print_row(name, depth, *cells, ratio)


def make_table(rows, columns=20, classes=2, seed=0):
    return make_classification(
        rows, columns, n_informative=9, n_classes=classes, n_clusters_per_class=3, random_state=seed
    )


def measure_growth(_):
    harness.print_heading("Default settings", "rows", "columns", "classes", "seconds", "peak MB")
    for classes in (2, 3):
        train_model(*make_table(100, classes=classes), True)
    for size in ((10_000, 20, 2), (100_000, 20, 2), (10_000, 200, 2), (10_000, 20, 20)):
        inputs, targets = make_table(*size)
        tracemalloc.start()
        _, seconds = harness.time_call(train_model, inputs, targets, True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        harness.print_row(*size, f"{seconds:.1f}", f"{peak / 1e6:.0f}")


def measure_prediction(_):
    from catboost import CatBoostClassifier, CatBoostRegressor

    harness.print_heading("Rows predicted a second", "table", "mcdist", "CatBoost", "ratio")
    ratios = []
    for name in tables.OTHERS:
        split = tables.load_split(name, 0)
        inputs, test_inputs = split.to_numeric()
        many = np.resize(test_inputs, (PREDICTED_ROWS, inputs.shape[1]))
        run = train_model(inputs, split.targets, split.has_classes)
        kind = CatBoostClassifier if split.has_classes else CatBoostRegressor
        peer = kind(thread_count=1, verbose=False, allow_writing_files=False)
        peer.fit(inputs, split.targets)
        call = "predict_proba" if split.has_classes else "predict"
        mcdist_seconds = min(harness.time_call(getattr(run, call), many)[1] for _ in range(3))
        peer_seconds = min(
            harness.time_call(getattr(peer, call), many, thread_count=1)[1] for _ in range(3)
        )
        ratios.append(peer_seconds / mcdist_seconds)
        speeds = (f"{len(many) / seconds:,.0f}" for seconds in (mcdist_seconds, peer_seconds))
        harness.print_row(name, *speeds, f"{ratios[-1]:.2f}")
    harness.print_row("geometric mean", "", "", f"{harness.compute_geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    sections = {
        "moves": measure_moves,
        "nuts": compare_nuts,
        "growth": measure_growth,
        "predict": measure_prediction,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--peer", metavar="FILE.py")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    harness.use_one_core()
    for name in args.sections:
        sections[name](args.peer and runpy.run_path(args.peer)["fit_predict"])
