"""Peers of integer networks: Brevitas's quantisation-aware training, and emlearn's trees."""

import hashlib
import itertools
import json
import os
import time
from pathlib import Path

import numpy as np

RATES = (0.01, 0.03, 0.1)
STEPS, BATCH = 2500, 256
NODE_BYTES, ROOT_BYTES = 8, 4  # of EmlTreesNode, and of an entry in tree_roots
CACHE = Path(os.environ.get("BENCH_CACHE", "/tmp/mcdist-benchmarks")) / "quantized"


def call_cached(peer, split, *settings):
    """Return `peer(split, *settings)`, cached on disk. Only the times depend on machine load."""
    digest = hashlib.sha256(repr((peer.__name__, STEPS, BATCH, settings)).encode())
    for part in split:
        digest.update(np.ascontiguousarray(part, float))
    path = CACHE / f"{digest.hexdigest()[:24]}.json"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(peer(split, *settings)))
    return json.loads(path.read_text())


def train_brevitas(split, units, bits, activation, rate):
    """The test error, and the seconds of training.

    Each layer learns its scale. Sign units get batch normalisation, which folds into their biases.
    """
    import torch
    from brevitas import nn as quantised
    from brevitas.quant import SignedBinaryActPerTensorConst

    torch.set_num_threads(1)
    torch.manual_seed(0)
    inputs, labels, test_inputs, test_labels = split
    centre, scale = inputs.mean(axis=0), np.sqrt(inputs.var(axis=0).mean())
    inputs, test_inputs = (
        torch.tensor((rows - centre) / scale, dtype=torch.float32) for rows in (inputs, test_inputs)
    )
    outputs = labels.max() + 1 if labels.max() > 1 else 1
    labels = torch.tensor(labels)

    def build_layer(sources, size):
        return quantised.QuantLinear(
            sources, size, weight_bit_width=bits, weight_scaling_impl_type="parameter_from_stats"
        )

    middle = [torch.nn.ReLU()]
    if activation == "sign":
        sign = quantised.QuantIdentity(act_quant=SignedBinaryActPerTensorConst)
        middle = [torch.nn.BatchNorm1d(units), sign]
    network = torch.nn.Sequential(
        build_layer(inputs.shape[1], units), *middle, build_layer(units, outputs)
    )

    def compute_scores(rows):
        logits = network(rows)
        return logits if outputs > 1 else torch.hstack([torch.zeros_like(logits), logits])

    def compute_error(rows, truth):
        network.eval()
        with torch.no_grad():
            wrong = compute_scores(rows).argmax(axis=1).numpy() != np.asarray(truth)
        network.train()
        return float(wrong.mean())

    optimiser = torch.optim.Adam(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    start_time, checkpoints = time.perf_counter(), []
    for step in range(1, STEPS + 1):
        rows = torch.randint(len(inputs), (BATCH,))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(compute_scores(inputs[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:  # rounded weights flicker, so the best on the training rows is kept
            checkpoints.append(
                (compute_error(inputs, labels), compute_error(test_inputs, test_labels))
            )
    best = min(reversed(checkpoints), key=lambda errors: errors[0])
    return {"error": best[1], "seconds": time.perf_counter() - start_time}


def train_trees(split, max_bytes):
    """The test error of each tree and forest that emlearn fits in so many bytes, by its name.

    They get the table's values unrounded, and their input scaling is not counted.
    """
    import emlearn
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.tree import DecisionTreeClassifier

    inputs, labels, test_inputs, test_labels = split
    classes, errors = labels.max() + 1, {}

    def record_error(name, model, members):
        nodes, roots, leaves = emlearn.convert(model, method="loadable").forest_
        assert NODE_BYTES * len(nodes) + ROOT_BYTES * len(roots) + len(leaves) <= max_bytes
        class_counts = sum(
            np.eye(classes)[tree.predict(test_inputs).astype(int)] for tree in members
        )
        errors[name] = float(
            np.mean(class_counts.argmax(axis=1) != test_labels)
        )  # as emlearn votes

    def get_max_leaves(count):
        return (max_bytes - classes - ROOT_BYTES * count) // (NODE_BYTES * count) + 1

    for part, criterion in itertools.product((1, 2, 4, 8), ("gini", "entropy")):
        leaves = max(2, int(get_max_leaves(1)) // part)
        tree = DecisionTreeClassifier(criterion=criterion, max_leaf_nodes=leaves, random_state=0)
        record_error(f"a tree of {leaves} leaves, {criterion}", tree.fit(inputs, labels), [tree])
    for count, features in itertools.product((3, 5, 9, 15), ("sqrt", 0.6)):
        if (leaves := int(get_max_leaves(count))) >= 4:
            forest = RandomForestClassifier(
                count, max_leaf_nodes=leaves, max_features=features, random_state=0
            )
            forest.fit(inputs, labels)
            record_error(
                f"{count} trees of {leaves} leaves, {features}", forest, forest.estimators_
            )
    return errors
