"""An ensemble of networks, and how the members' outputs are pooled.

All arithmetic is float32. A unit's pre-activation starts from its bias and takes one fused
multiply-add for each of its inputs, in order.

Pooling `outputs` adds the V members' outputs in order, and divides by V.

Pooling `probabilities` averages their square roots and squares the mean, since in an arithmetic
mean one uncertain member outweighs all the confident ones. A class's score is its output; with two
classes the scores are 0 and the single output. With `exp` and `log` from `kernel.elementary`, and
every sum taken in order:

    term = exp(score - the member's maximum score)
    total = the sum over the members of sqrt(term / (the sum of that member's terms))
    pooled score = log(V / total) * -2

The outputs are the pooled scores, whose softmax gives the probabilities. With two classes the
output is the second score minus the first.

With local experts, each tree pools the members of the row's leaf in the same way. The trees'
outputs are added in order and divided by their count, and `blend_outputs` gives the result.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.kernel.columns import LANES
from mcdist.kernel.ensemble import (
    POOL_OUTPUTS,
    POOL_ROOTS,
    allocate_scratch,
    count_scratch_columns,
    run_ensemble_kernel,
)
from mcdist.kernel.scorer import Scorer
from mcdist.model import callbacks
from mcdist.model.experts import Experts, ExpertTree, blend_outputs
from mcdist.model.network import Network
from mcdist.model.single_row import bind_single_row_pool

NODE_WORK_PER_ROW = 3000  # the overhead of predicting a row, in multiplications
_SCRATCH_FLOATS = 8192  # for one batch of rows, to fit the L1 cache
_MAX_MULTIPLIES_PER_CALL = 2**32  # Python handles Ctrl-C only between calls

_NO_LEAVES = np.zeros(0, np.int64)
_Part = tuple[Network, np.ndarray, int, ExpertTree | None]  # with the members and their pooling


@dataclass(frozen=True)
class Ensemble:
    members: np.ndarray  # (members, weights) float32
    logit_scale: float = 1.0  # logit_scale * output + shift is the log-odds
    shift: float = 0.0  # nonzero only in a cascade
    pooling: str = "outputs"  # or "probabilities"
    experts: Experts | None = None

    @property
    def row_weight_count(self) -> int:
        """The number of weights that one row passes through."""
        leaves = self.experts.members if self.experts else ()
        return self.members.size + sum(members[0].size for members in leaves)

    def compute_outputs(self, network: Network, inputs: np.ndarray) -> np.ndarray:
        """Return the pooled outputs for `inputs`, float32 of shape (rows, outputs)."""
        is_single_row = len(inputs) == 1 and isinstance(network.activation, str)
        if is_single_row and len(network.sizes) > 1:
            if not (pools := self._single_row_pools.get(network)):
                pools = self._single_row_pools[network] = [
                    bind_single_row_pool(*part) for part in self._list_parts(network)
                ]
            inputs = inputs.astype(np.float32)
            outputs = [pool(inputs) for pool in pools]
        else:
            outputs = [
                pool_members(part_network, members, inputs, pooling, tree)
                for part_network, members, pooling, tree in self._list_parts(network)
            ]
        if not (experts := self.experts):
            return outputs[0]
        tree_count = len(experts.trees)
        local = functools.reduce(np.add, outputs[:tree_count]) / np.float32(tree_count)
        return local if experts.weight == 1 else blend_outputs(outputs[-1], local, experts.weight)

    def _list_parts(self, network: Network) -> list[_Part]:
        """Return what is pooled separately: each tree, then the global members if they count."""
        pooling = POOL_ROOTS if self.pooling == "probabilities" else POOL_OUTPUTS
        parts: list[_Part] = []
        if experts := self.experts:
            local_network = replace(network, sizes=experts.sizes)
            for tree, members in zip(experts.trees, experts.members, strict=True):
                parts.append((local_network, members, pooling, tree))
        if not experts or experts.weight != 1:
            parts.append((network, self.members, pooling, None))
        return parts

    @functools.cached_property
    def _single_row_pools(self) -> dict[Network, list[Callable[[np.ndarray], np.ndarray]]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cache, whose addresses are valid only in this process."""
        return {name: value for name, value in vars(self).items() if name != "_single_row_pools"}

    def split_members(self) -> Iterator["Ensemble"]:
        """Yield one ensemble for each member, which has one draw of one tree as its experts."""
        for index, weights in enumerate(self.members):
            experts = self.experts and self.experts.select_draw(index)
            yield replace(self, members=weights[None], experts=experts)

    def compute_log_odds(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * np.float32(self.logit_scale) + np.float32(self.shift)

    def compute_member_outputs(self, network: Network, inputs: np.ndarray) -> list[np.ndarray]:
        return [pool_members(network, weights[None], inputs) for weights in self.members]


def pool_members(
    network: Network,
    members: np.ndarray,
    inputs: np.ndarray,
    pooling: int = POOL_OUTPUTS,
    tree: ExpertTree | None = None,
) -> np.ndarray:
    """Return the outputs of `members` pooled by `pooling`, float32 of shape (rows, outputs).

    With a `tree`, `members` has the shape (leaves, members, weights), and a row uses its leaf's.
    """
    if len(network.sizes) == 1:
        return np.array(inputs, np.float32)
    members, scorer, activation = np.ascontiguousarray(members, np.float32), None, 0
    if len(network.sizes) > 2 and isinstance(network.activation, str):
        activation = callbacks.get_builtin_activation_address(network.activation)
    elif len(network.sizes) > 2:  # only a custom function needs a context
        activation = callbacks.get_activation_address(scorer := Scorer(), network)
    columns = count_scratch_columns(network.sizes)
    member_count, weight_count = members.shape[-2:]
    leaf_rows = len(inputs) // (tree.leaf_count if tree else 1)
    batch_rows = LANES * max(1, min(_SCRATCH_FLOATS // columns, leaf_rows) // LANES)
    scratch = allocate_scratch(network.sizes, batch_rows)
    results = np.empty((len(inputs), network.sizes[-1]), np.float32)
    batch_work = batch_rows * (member_count * weight_count + 256 * columns)
    step = batch_rows * max(1, _MAX_MULTIPLIES_PER_CALL // batch_work)
    for start in range(0, len(inputs), step):
        chunk = np.require(inputs[start : start + step], np.float32, "W")
        run_ensemble_kernel(
            members.ctypes.data,
            member_count,
            weight_count,
            np.array(network.sizes, np.int64),
            activation,
            scorer.address if scorer else 0,
            pooling,
            chunk,
            tree.find_leaves(chunk) if tree else _NO_LEAVES,
            scratch.ctypes.data,
            batch_rows,
            results[start : start + step],
        )
        if scorer:
            scorer.raise_failure()
    return results
