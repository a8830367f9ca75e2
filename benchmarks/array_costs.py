"""The peers' side of every comparison: a batch of networks and its costs, in NumPy or JAX."""

import functools
from dataclasses import dataclass, replace
from itertools import pairwise

import harness  # noqa: F401
import jax
import jax.numpy as jnp
import numpy as np

REGRESSION = ("mse", "mae", "median-ae", "max-error", "pinball", "sharpe")
# The surrogate losses that zoom minimises first.
SURROGATES = {
    "error": "log-loss",
    "f1": "log-loss",
    "balanced-error": "balanced-log-loss",
    "auc": "balanced-log-loss",
    "max-error": "8-norm",
    "median-ae": "saturating",
}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    inputs: np.ndarray
    targets: np.ndarray
    hidden: tuple
    activation: str
    cost: str
    classes: int  # 0 for regression

    @property
    def sizes(self):
        return (self.inputs.shape[1], *self.hidden, self.classes if self.classes > 2 else 1)

    @property
    def weights(self):
        return sum((a + 1) * b for a, b in pairwise(self.sizes))

    @functools.cached_property
    def surrogate(self):
        return replace(self, cost=SURROGATES[self.cost])

    @property
    def options(self):
        """The same problem for mcdist."""
        task = "classify" if self.classes else "regress"
        options = {"hidden": self.hidden, "activation": self.activation, "cost": self.cost}
        return (
            options
            | {"task": task, "scale": False}
            | ({"positive": 1} if self.classes == 2 else {})
        )


def apply_activation(xp, name, z):
    """In place where NumPy allows it."""
    out = {"out": z} if xp is np else {}
    if name == "tanh":
        return xp.tanh(z, **out)
    if name == "relu":
        return xp.maximum(z, 0, **out)
    if name == "logistic":
        z *= 0.5
        z = xp.tanh(z, **out)
        z *= 0.5
        z += 0.5
        return z
    if name == "step":
        return np.greater(z, 0, out=z, casting="unsafe") if xp is np else (z > 0).astype("f4")
    if name == "sign":
        return xp.sign(z, **out)
    return z


def build_forward(xp, case, layout):
    """Return a function from a batch of weights to outputs of shape (batch, outputs, rows).

    The `layout` "product" makes the first layer one matrix product. "unrolled" unrolls narrow
    layers, so that XLA can fuse them. "last" also puts the batch on the last axis, for few rows.
    """
    columns = xp.asarray(np.c_[case.inputs, np.ones(len(case.inputs))].T.copy(), "f4")

    def forward_batch_first(weights):
        offset, activations, count = 0, columns, len(weights)
        for depth, (inputs, units) in enumerate(pairwise(case.sizes)):
            layer = weights[:, offset : offset + units * (inputs + 1)].reshape(
                count, units, inputs + 1
            )
            offset += units * (inputs + 1)
            if layout == "unrolled" and inputs <= (8 if depth == 0 else 16):
                terms = (layer[:, :, k, None] * activations[..., k, None, :] for k in range(inputs))
                activations = sum(terms, layer[:, :, -1:])
            elif depth == 0:
                activations = (layer.reshape(-1, inputs + 1) @ activations).reshape(
                    count, units, -1
                )
            else:
                activations = layer[:, :, :-1] @ activations
                activations += layer[:, :, -1:]
            if depth < len(case.hidden):
                activations = apply_activation(xp, case.activation, activations)
        return activations

    def forward_batch_last(weights):
        offset, activations, weights = 0, None, weights.T
        for depth, (inputs, units) in enumerate(pairwise(case.sizes)):
            layer = weights[offset : offset + units * (inputs + 1)].reshape(units, inputs + 1, -1)
            offset += units * (inputs + 1)
            if xp is jnp:
                below = columns[:, :, None] if depth == 0 else activations
                activations = sum(
                    (layer[:, k, None] * below[k] for k in range(inputs)), layer[:, -1:]
                )
            elif depth == 0:
                activations = columns.T @ layer
            else:
                activations = np.einsum("uib,irb->urb", layer[:, :-1], activations)
                activations += layer[:, -1:]
            if depth < len(case.hidden):
                activations = apply_activation(xp, case.activation, activations)
        return activations.transpose(2, 0, 1)

    return forward_batch_last if layout == "last" else forward_batch_first


def build_cost(xp, case, layout="product"):
    """Return a function from a batch of weights to their costs."""
    outputs, truth, rows = build_forward(xp, case, layout), case.targets, len(case.targets)
    one_hot = (truth == np.arange(case.classes)[:, None]).astype("f4")
    targets = one_hot if case.classes > 2 else (truth - 0.5 * bool(case.classes))[None].astype("f4")
    positive = truth == 1
    if case.cost.startswith("balanced"):
        row_weights = (1 / one_hot.sum(1) / case.classes)[truth]

    def count_true(mask):
        return mask.sum(-1, dtype="u2" if xp is np and rows < 2**16 else "i4").astype("f4")

    def find_errors(out):
        if case.classes == 2:
            return (out[:, 0] > 0) != positive
        if xp is jnp:  # a tie for first place is a mistake, or constant outputs would be perfect
            return (out >= (out * one_hot).sum(1, keepdims=True)).sum(1) > 1
        return (out >= out[:, truth, np.arange(rows)][:, None]).sum(1, dtype="u1") > 1

    def compute_costs(weights):
        out, name = outputs(weights), case.cost
        if name in ("mse", "mae", "median-ae", "max-error", "pinball", "8-norm", "saturating"):
            out -= targets
        if name == "mse":
            squares = (out * out).sum((1, 2)) if xp is jnp else np.einsum("bor,bor->b", out, out)
            return squares / targets.size
        if name in ("mae", "pinball"):
            return abs(out).mean((1, 2)) * (1 if name == "mae" else 0.5)
        if name == "median-ae":
            ordered = xp.sort(abs(out[:, 0]))
            return (ordered[:, rows // 2] + ordered[:, (rows - 1) // 2]) / 2
        if name == "max-error":
            return abs(out).max((1, 2))
        if name == "8-norm":
            for _ in range(3):
                out *= out
            return out.mean((1, 2)) ** 0.125
        if name == "saturating":
            out *= out
            return (out / (out + 0.1)).mean((1, 2))
        if name == "sharpe":
            gains = xp.tanh(out[:, 0]) * targets[0]
            return -gains.mean(1) / gains.std(1)
        if name in ("error", "matrix"):
            return count_true(find_errors(out)) / rows
        if name == "balanced-error":
            return find_errors(out).astype("f4") @ row_weights
        if name == "f1":
            y_pred = out[:, 0] > 0
            return 1 - 2 * count_true(y_pred & positive) / (count_true(y_pred) + positive.sum())
        if name in ("log-loss", "balanced-log-loss") and case.classes == 2:
            against = out[:, 0] * (-2 * targets[0])
            losses = xp.maximum(against, 0) + xp.log(1 + xp.exp(-abs(against)))
            return losses.mean(1) if name == "log-loss" else losses @ row_weights
        if name == "log-loss":
            out -= out.max(1, keepdims=True)
            return xp.log(xp.exp(out).sum(1)).mean(1) - xp.einsum("bor,or->b", out, one_hot) / rows
        return compute_misordered_fraction(out[:, 0])

    def compute_misordered_fraction(scores):
        pairs = positive.sum() * (~positive).sum()
        if xp is jnp and rows <= 2000:  # XLA compares all pairs faster than it sorts
            ahead = scores[:, None, ~positive] >= scores[:, positive, None]
            return ahead.sum((1, 2)) / pairs
        # The label is stored in the lowest bit, so a plain sort suffices and ties count as errors.
        bits = scores.view("i4")
        keys = xp.sort((bits ^ (bits >> 31 & 0x7FFFFFFF)) & -2 | ~positive)
        ranks = (keys & 1).astype("f4") @ np.arange(rows, dtype="f4")
        return (ranks - (~positive).sum() * ((~positive).sum() - 1) / 2) / pairs

    return compute_costs


def list_layouts(library, case):
    narrow = max(case.sizes) <= 8 and len(case.inputs) <= 200
    names = ["product", "unrolled"] if library == "jax" else ["product"]
    return names + ["last"] * (narrow or (library == "numpy" and len(case.inputs) <= 64))


def jit_cost(case, layout):
    compiled = jax.jit(build_cost(jnp, case, layout))
    return lambda weights: np.asarray(compiled(weights))
