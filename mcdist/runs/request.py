"""The setup of `train`, from a table and a `TrainConfig`. All input is validated here."""

from dataclasses import replace
from typing import Any

import numpy as np

from mcdist.config import TrainConfig
from mcdist.data.io.alignment import check_index_order
from mcdist.data.io.table import load_table
from mcdist.data.prepare import PreparedData
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.data.seeds import derive_seed
from mcdist.errors import InputError
from mcdist.methods.box import Box
from mcdist.methods.cascade import TREE_SHAPES, choose_tree
from mcdist.methods.method import Method, Request
from mcdist.methods.options import ACTIVATION, HIDDEN, MAX_WEIGHTS, START
from mcdist.model.activations import ACTIVATIONS
from mcdist.model.costs import COSTS, DEFAULT_COSTS, LossSpec, get_cost_definition
from mcdist.model.examples import Examples
from mcdist.model.loss_spec import EXPOSURE
from mcdist.model.tree import CascadeSplit, list_splits, parse_tree
from mcdist.runs.bounds import build_box, require_monotonic_support, resolve_pair_options
from mcdist.runs.cost_options import CostOptions
from mcdist.runs.functions import probe_functions, require_lower_is_better, resolve_function
from mcdist.runs.method_selection import choose_method
from mcdist.runs.reader import TrainingDataReader, is_ordered
from mcdist.runs.resampler import Resampler
from mcdist.runs.setup import Architecture, NetworkSetup, ResamplingConfig
from mcdist.runs.target_units import (
    choose_searched_deviance,
    fit_target_units,
    require_valid_targets,
)
from mcdist.runs.warm_start import WarmStart, resolve_warm_start

_DEFAULT_EXPOSURE_COST = "poisson"


def build_network_setup(
    data: Any,
    config: TrainConfig,
    y: Any = None,
    sample_weight: Any = None,
    stored: NetworkSetup | None = None,
    groups: Any = None,
) -> NetworkSetup:
    """Return the setup that `train` would run, or raise InputError. Nothing is started.

    `stored` is an existing run. It supplies the choices that `config` leaves to mcdist.
    """
    check_index_order(data=data, y=y, sample_weight=sample_weight, groups=groups)
    start, request = _build_request(config, stored)
    method_name = config.method or (stored.method.name if stored else None)
    method = choose_method(method_name, request)
    row_seed = stored.architecture.row_seed if stored else derive_seed("rows", config.seed)
    table = load_table(data, config.table_options)
    reader = TrainingDataReader(table, config, y, sample_weight, start, row_seed, groups)
    costs = CostOptions.from_request(request)

    request, prepared, deviance = _encode_table(reader, method, request, costs, stored)
    # The rows may rule out the first choice, and the encoding depends on the method.
    if (final_method := choose_method(method_name, request)) is not method:
        request, prepared, deviance = _encode_table(reader, final_method, request, costs, stored)
        method = choose_method(final_method.name, request)

    setup = _build_setup(reader, method, request, prepared, deviance, stored)
    if setup.resampling:
        Resampler(setup, setup.resampling).validate_folds()
    probe_functions(setup)
    require_lower_is_better(setup.architecture.loss_spec, prepared.train)
    return setup


def _encode_table(
    reader: TrainingDataReader,
    method: type[Method],
    request: Request,
    costs: CostOptions,
    stored: NetworkSetup | None,
) -> tuple[Request, PreparedData, str | None]:
    """Return `request` with its rows and loss, the encoded data, and the deviance to search."""
    prepared = reader.prepare_data(method, request, costs, stored)
    encoding, train = prepared.encoding, prepared.train
    cost = request.cost or method.default_cost or DEFAULT_COSTS[encoding.task]
    loss_spec = costs.build_loss_spec(cost, encoding)
    require_valid_targets(loss_spec, encoding, train)
    deviance = choose_searched_deviance(loss_spec, prepared, request, reader.start.link, stored)
    encoding = fit_target_units(replace(loss_spec, cost=deviance or cost), encoding, train)
    loss_spec = _infer_cost_options(costs.build_loss_spec(cost, encoding), train, stored)
    request = replace(request, loss_spec=loss_spec, train=train, encoding=encoding)
    return request, replace(prepared, encoding=encoding), deviance


def _build_setup(
    reader: TrainingDataReader,
    method: type[Method],
    request: Request,
    prepared: PreparedData,
    deviance: str | None,
    stored: NetworkSetup | None,
) -> NetworkSetup:
    config, encoding = reader.config, prepared.encoding
    subsets, value_samples, notes = reader.collect_subsets_and_notes(prepared)
    architecture = _build_architecture(method, request, config, encoding, reader.row_seed)
    require_monotonic_support(method, architecture)
    if deviance:
        architecture = replace(architecture, searched_cost=deviance)
        notes = (*notes, f"Link: log (the mean is estimated under the {deviance} deviance)")
    names = architecture.get_weight_names()
    start, stored_box = reader.start, stored.box if stored else None
    if method.continues_ensembles and START in request:
        start_weights = start.source.members
        box = build_box(request, architecture, None, stored_box)
    else:
        start_weights = start.compute_weights(architecture, prepared.train)
        box = build_box(request, architecture, start_weights, stored_box)
    request = resolve_pair_options(request, names)
    for examples in subsets.values():
        require_valid_targets(architecture.loss_spec, encoding, examples)
    resampling = _build_resampling_config(config, method, request, box, architecture)
    return NetworkSetup(
        method.from_request(request, box, names),
        box,
        architecture,
        subsets,
        start_weights,
        resampling,
        {name: values for name, values in prepared.values.items() if resampling and name != "test"},
        (*notes, *start.get_notes(method)),
        reader.sources,
        reader.encode_real_inputs(prepared),
        value_samples=value_samples,
    )


def _build_request(config: TrainConfig, stored: NetworkSetup | None) -> tuple[WarmStart, Request]:
    options = dict(config.owned_options)
    start = resolve_warm_start(
        options.get(START.name), options.get(HIDDEN.name), options.get(ACTIVATION.name)
    )
    if START.name in options:
        options[START.name] = start.source
    if start.hidden is not None:
        options[HIDDEN.name] = start.hidden
    activation = start.activation or options.get(ACTIVATION.name)
    if activation:
        options[ACTIVATION.name] = resolve_function("--activation", activation, ACTIVATIONS)
    exclusive = {"cascade": config.cascade, "cv": config.cv, "shuffles": config.shuffles}
    for flag, value in exclusive.items():
        if START.name in options and value:
            raise InputError(f"give --start or --{flag}, not both")
    cost = resolve_function("--cost", config.cost, COSTS)
    if cost is None and EXPOSURE.name in options:
        cost = _DEFAULT_EXPOSURE_COST
    request = Request(options, cost, config.seed, config.time, config.validation)
    stored_method = stored.method if stored else None
    return start, replace(
        request, stored_method=stored_method, is_cascade=config.cascade is not None
    )


def _infer_cost_options(
    loss_spec: LossSpec, train: Examples, stored: NetworkSetup | None
) -> LossSpec:
    """Return `loss_spec` with the options that `train` implies. A stored run gains no new ones."""
    inferred = get_cost_definition(loss_spec.cost).infer_options(train)
    if stored:
        stored_options = stored.architecture.loss_spec.options
        inferred = {name: value for name, value in inferred.items() if name in stored_options}
    return replace(loss_spec, options=inferred | loss_spec.options)


def _build_architecture(
    method: type[Method], request: Request, config: TrainConfig, encoding: Encoding, row_seed: int
) -> Architecture:
    loss_spec = request.loss_spec
    assert loss_spec and request.train
    tree = _build_tree(config.cascade, encoding, request.train)
    if method.needs_two_classes and not tree and loss_spec.class_count != 2:
        raise InputError(f"--method {method.name} needs two classes, or --cascade for more")
    activation = request[ACTIVATION] or method.default_activation
    network = method.build_network(
        request, len(encoding.feature_names), 1 if tree else loss_spec.output_count, activation
    )
    if network.weight_count > MAX_WEIGHTS:
        raise InputError(
            f"the network would have {network.weight_count:,} weights, over the limit of "
            f"{MAX_WEIGHTS:,}: use fewer hidden units or columns"
        )
    searched: LossSpec = method.get_search_loss(loss_spec, bool(tree))
    return Architecture(
        encoding,
        network,
        loss_spec,
        str(searched.cost) if tree or searched.cost != loss_spec.cost else None,
        tree,
        config.cascade if config.cascade in TREE_SHAPES else None,
        is_ordered(config, request),
        row_seed,
    )


def _build_tree(
    cascade: str | None, encoding: Encoding, train: Examples
) -> tuple[CascadeSplit, ...]:
    if cascade is None:
        return ()
    if not encoding.classes:
        raise InputError("--cascade is for classification, and does not go with --task regress")
    if len(np.unique(train.targets)) < len(encoding.classes):
        raise InputError("--cascade needs a training row of every class")
    if cascade in TREE_SHAPES:
        return list_splits(choose_tree(train, len(encoding.classes), cascade))
    return list_splits(parse_tree(str(cascade), encoding.classes))


def _build_resampling_config(
    config: TrainConfig,
    method: type[Method],
    request: Request,
    box: Box,
    architecture: Architecture,
) -> ResamplingConfig | None:
    is_requested = config.cv or config.shuffles
    if config.gap and not (is_requested and architecture.ordered):
        raise InputError("--gap goes with --cv or --shuffles, on --ordered rows")
    if not is_requested:
        return None
    # The seed of this method also chooses the rows of the folds and the permutations.
    request = replace(request, time=None, seed=architecture.row_seed)
    untimed = method.from_request(request, box, architecture.get_weight_names())
    return ResamplingConfig(untimed, config.cv or 0, config.gap or 0, config.shuffles or 0)
