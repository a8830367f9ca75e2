"""`--bits` and `--max-bytes`: networks of small integers, found by annealing."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Self

import numpy as np

from mcdist.data.formatting import quote_value
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.data.preprocessing.quantized_lookup import list_packed_inputs
from mcdist.errors import InputError
from mcdist.methods.box import Box
from mcdist.methods.method import Request
from mcdist.methods.options import ACTIVATION, CHAINS, ENSEMBLE_SIZE, HIDDEN, MAX_WEIGHTS
from mcdist.methods.problem import NetworkProblem, Problem
from mcdist.methods.protocol import Outcome
from mcdist.methods.samplers.anneal.budget import DEFAULT_UNITS, ModelShape, list_fitting_shapes
from mcdist.methods.samplers.anneal.search import AnnealSearch
from mcdist.methods.samplers.anneal.tuning import AnnealTuning
from mcdist.methods.samplers.method import (
    SWEEPS,
    SamplingMethod,
    check_chain_total,
    count_started_chains,
)
from mcdist.model.activations import ACTIVATIONS, get_activation
from mcdist.model.costs import get_cost_definition, get_function_name
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.predictor import Predictor
from mcdist.model.quantization.packing import BitPacker
from mcdist.model.quantization.rounding import (
    BiasWidths,
    compute_max_bytes,
    quantize_model,
    resolves_targets,
)
from mcdist.model.user_function import UserFunction
from mcdist.options import Option, make_integer_parser
from mcdist.serialization import stored
from mcdist.summary import RunSummary, SummaryJson

BITS = Option("bits", "Bits of each integer weight; 2 is ternary.", "B", make_integer_parser(2, 8))
INPUT_BITS = Option(
    "input_bits", "Bits of each input, for integer weights.", "B", make_integer_parser(1, 8), 8
)
MAX_BYTES = Option(
    "max_bytes", "The best integer model of this size.", "N", make_integer_parser(1, 10**9)
)
MAX_CHAINS = 10_000


@stored("anneal")
@dataclass(frozen=True, kw_only=True)
class AnnealMethod(SamplingMethod):
    bits: Annotated[int | None, "bits"] = None
    input_bits: Annotated[int, "input_bits"] = 8
    max_bytes: Annotated[int | None, "max_bytes"] = None
    chains: Annotated[int | None, "chains"] = None  # None: as many as the time limit allows
    sweeps: Annotated[int | None, "sweeps"] = None
    ensemble_size: Annotated[int, "vote"] = 1
    shapes: Annotated[tuple[ModelShape, ...], "shapes"] = field(default=(), compare=False)
    tuning: Annotated[AnnealTuning, "tuning"] = field(default=AnnealTuning(), compare=False)

    name: ClassVar = "anneal"
    options: ClassVar = (
        BITS,
        INPUT_BITS,
        MAX_BYTES,
        HIDDEN,
        ACTIVATION,
        CHAINS,
        SWEEPS,
        ENSEMBLE_SIZE,
    )
    default_activation: ClassVar = "relu"

    @classmethod
    def get_unsupported_reason(cls, request: Request) -> str:
        if BITS not in request and MAX_BYTES not in request:
            return "searches integers, with or without --input-bits: give --bits or --max-bytes"
        if len(request[HIDDEN] or ()) > 1:
            return "searches integer networks of one hidden layer or none"
        activation = request[ACTIVATION] or cls.default_activation
        if not get_activation(activation).supports_integers and request[HIDDEN] != ():
            name = get_function_name(activation)
            names = ", ".join(key for key, entry in ACTIVATIONS.items() if entry.supports_integers)
            return f"needs integer activations, which {name} does not give: use {names}"
        if (request[CHAINS] or 0) > MAX_CHAINS:
            return f"runs at most {MAX_CHAINS:,} --chains"
        loss_spec = request.loss_spec
        if not loss_spec:
            return ""
        cost, name = get_cost_definition(loss_spec.cost), get_function_name(loss_spec.cost)
        if not (loss_spec.class_count or cost.likelihood):
            return f"needs a built-in cost that is a mean of each row's loss, which {name} is not"
        if cost.link:
            return (
                f"predicts in integers, which cannot apply the link of --cost {name}: "
                "use --cost mse, which also estimates the mean"
            )
        if not resolves_targets(loss_spec):
            return "predicts in 32 bits, too few for a target so far from 0: subtract its mean"
        return ""

    @classmethod
    def is_default_candidate(cls, request: Request) -> bool:
        return any(option in request for option in (BITS, INPUT_BITS, MAX_BYTES))

    @classmethod
    def get_input_bits(cls, request: Request) -> int:
        return request[INPUT_BITS]

    @classmethod
    def build_network(
        cls, request: Request, inputs: int, outputs: int, activation: str | UserFunction
    ) -> Network:
        default = () if MAX_BYTES in request else (DEFAULT_UNITS,)  # the search widens it
        hidden = request.options.get(HIDDEN.name, default)
        if request[HIDDEN] == ():  # the activation is unused
            activation = cls.default_activation
        return Network((inputs, *hidden, outputs), activation)

    @classmethod
    def from_request(cls, request: Request, box: Box, names: list[str]) -> Self:
        size, is_timed = request[ENSEMBLE_SIZE], request.time and SWEEPS not in request
        if CHAINS in request and size > request[CHAINS]:
            raise InputError(f"--vote {size} needs at least as many --chains")
        method = cls(
            seed=request.seed,
            time=request.time,
            bits=request[BITS],
            input_bits=request[INPUT_BITS],
            max_bytes=request[MAX_BYTES],
            chains=request[CHAINS] or (None if is_timed else max(AnnealTuning().chains, size)),
            sweeps=request[SWEEPS],
            ensemble_size=size,
        )
        return replace(method, shapes=method._list_shapes(request))

    @property
    def widths(self) -> BiasWidths:
        return self.tuning.tight_widths if self.max_bytes else self.tuning.widths

    def _list_shapes(self, request: Request) -> tuple[ModelShape, ...]:
        loss_spec, encoding = request.loss_spec, request.encoding
        assert loss_spec and encoding
        features, quantizers = len(encoding.feature_names), encoding.quantizers
        nodes, outputs = (
            (loss_spec.class_count - 1, 1) if request.is_cascade else (0, loss_spec.output_count)
        )
        units = sum(request[HIDDEN]) if HIDDEN in request else None

        @functools.cache  # each call scans the tables of levels
        def count_bytes(units: int, bits: int) -> float:
            network = Network((features, units, outputs) if units else (features, outputs))
            if network.weight_count > MAX_WEIGHTS:
                return math.inf
            return compute_max_bytes(
                network, bits, self.widths, quantizers, loss_spec, nodes, self.ensemble_size
            )

        if not self.max_bytes:
            units, bits = DEFAULT_UNITS if units is None else units, request[BITS]
            return (ModelShape(units, bits, int(count_bytes(units, bits))),)
        if shapes := list_fitting_shapes(
            self.max_bytes, count_bytes, units, self.bits, bool(nodes)
        ):
            return tuple(shapes)
        unit_counts = [0, 1] if units is None else [units]
        min_bytes = min(count_bytes(count, self.bits or 2) for count in unit_counts)
        raise InputError(
            f"no model fits --max-bytes {self.max_bytes:,}: the smallest for these "
            f"{len(encoding.columns):,} columns and settings takes {min_bytes:,} bytes"
            + _describe_largest_table(encoding)
        )

    def create_search(
        self, problem: Problem, stream: int, start: np.ndarray | None
    ) -> AnnealSearch:
        assert isinstance(problem, NetworkProblem)
        return AnnealSearch(
            problem,
            self.tuning,
            self.shapes,
            self.seed,
            stream,
            self.chains,
            self.sweeps,
            self.ensemble_size,
        )

    def finalize_model(
        self, model: Predictor, outcomes: Sequence[Outcome], encoding: Encoding, train: Examples
    ) -> Predictor:
        steps = [
            outcome.quantization_steps
            for outcome in outcomes
            if outcome.quantization_steps is not None
        ]
        bits = max(outcome.details["bits"] for outcome in outcomes)
        return quantize_model(
            model, steps, bits, self.input_bits, self.widths, encoding.quantizers, train
        )

    def count_reported_chains(self, summary: RunSummary) -> int:
        return max(node.finished_chain_count for node in summary.nodes)

    def get_summary_fields(self, summary: RunSummary) -> SummaryJson:
        """Each node of a cascade chooses its own shape; the candidates shown are the root's."""
        if not self.max_bytes:
            return {}
        candidates = [dict(candidate) for candidate in summary.nodes[0].candidates]
        for candidate in candidates:
            if candidate["chosen"] and summary.model_bytes is not None:
                candidate["model_bytes"] = summary.model_bytes
        return {"max_bytes": self.max_bytes, "candidates": candidates}

    def extend_budget(self, more: Request, summary: RunSummary) -> Self:
        if CHAINS in more:
            minimum = max(self.ensemble_size, count_started_chains(summary))
            check_chain_total(more[CHAINS], minimum, MAX_CHAINS)
            return replace(self, chains=more[CHAINS])
        is_finished = all(node.status == "converged" for node in summary.nodes)
        return replace(self, chains=None) if more.time and is_finished else self

    def get_notes(self, summary: RunSummary) -> list[str]:
        if summary.model_bytes is None:
            return []
        widths = f"{summary.bits}-bit weights, {summary.input_bits}-bit inputs"
        notes = [f"Integer model: {widths}, {summary.model_bytes:,} bytes."]
        if summary.candidates:
            notes.append("Candidates, from pilot runs, on out-of-fold rows:")
        return notes + [_format_candidate(candidate) for candidate in summary.candidates]


def _format_candidate(candidate: SummaryJson) -> str:
    shape, cost = "-".join(map(str, candidate["sizes"])), candidate["cost"]
    metrics = "no finite cost" if cost is None else f"cost {cost:.4g}"
    if candidate["error"] is not None:
        metrics = f"error {candidate['error']:.1%}, log loss {cost:.4g}"
    size = f"{candidate['model_bytes']:>7,} bytes  {shape:<10} {candidate['bits']} bits"
    return f"{size}  {metrics}{'  (chosen)' * candidate['chosen']}"


def _describe_largest_table(encoding: Encoding) -> str:
    """Return advice on the column whose tables of levels take most bytes, if any has one."""
    bit_counts = {}
    for column in encoding.columns:
        packer = BitPacker()
        packer.add_tables(list_packed_inputs(column.transforms))
        bit_counts[column.name] = packer.bit_count
    name = max(bit_counts, key=bit_counts.__getitem__)
    if not bit_counts[name]:
        return ""
    return (
        f", of which the table of levels of {quote_value(name)} takes "
        f"{-(-bit_counts[name] // 8):,}: lower --input-bits, or leave that column out with --ignore"
    )
