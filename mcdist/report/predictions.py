"""Recomputes a run's predictions for one evaluated split."""

import numpy as np

from mcdist.data.value_sample import ValueSample
from mcdist.errors import InputError
from mcdist.evaluation.metrics import Predictions
from mcdist.evaluation.verdicts import EvaluatedSplit
from mcdist.runs.assembly import collect_out_of_fold
from mcdist.runs.resampler import Resampler
from mcdist.runs.resampling_search import ResamplingSearch
from mcdist.runs.run import Run
from mcdist.runs.setup import NetworkSetup
from mcdist.runtime.packing import unpack_state


def predict_split(run: Run, split: EvaluatedSplit) -> tuple[Predictions, ValueSample | None]:
    """Return the predictions for `split`, and a sample of its rows if the run stores one."""
    setup, model = run.setup, run.predictor
    assert isinstance(setup, NetworkSetup)
    if split.key in setup.subsets:
        predictions = Predictions.from_inputs(model, setup.subsets[split.key])
        sample = setup.value_samples.get(split.key)
    elif split.key == "cv":
        assert setup.resampling
        states = unpack_state(run.checkpoint.attrs["state"], run.checkpoint.arrays)
        search = ResamplingSearch(Resampler(setup, setup.resampling))
        predictions = search.collect_predictions(states[-1])
        sample = search.resampler.sample_held_out_values()
    else:
        predictions, rows = _predict_out_of_fold(run, setup, split.rows)
        train_sample = setup.value_samples.get("train")
        sample = train_sample and train_sample.select_rows(rows)
    if not np.isfinite(predictions.log_odds).all():
        raise InputError("the network's output is not finite on some rows")
    return predictions, sample


def _predict_out_of_fold(
    run: Run, setup: NetworkSetup, row_count: int
) -> tuple[Predictions, np.ndarray]:
    """Return the out-of-fold predictions, and the indices of their training rows."""
    states = unpack_state(run.checkpoint.attrs["state"], run.checkpoint.arrays)
    pairs = zip(setup.create_searches(), states, strict=False)  # ignores the resampling state
    outcomes, train = [search.get_outcome(state) for search, state in pairs], setup.subsets["train"]
    if not (held_out := collect_out_of_fold(run.predictor, outcomes, train, row_count)):
        raise InputError("the run has no out-of-fold scores yet")
    examples = train.take_rows(held_out.rows)
    return Predictions.from_scores(run.predictor, examples, held_out.scores), held_out.rows
