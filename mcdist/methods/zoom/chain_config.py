"""The configuration of each chain. The symbols are those of CMA-ES (Hansen 2016)."""

import math
from dataclasses import dataclass

from mcdist.kernel.zoom import AdaptationRates
from mcdist.methods.problem import Problem
from mcdist.methods.zoom.selection import Penalty, compute_penalty
from mcdist.methods.zoom.tuning import ChainStyle, ZoomTuning


@dataclass(frozen=True)
class ZoomChainConfig:
    style: ChainStyle
    parent_count: int
    width: float
    tolerance: float
    penalty: Penalty
    max_generations: int
    rates: AdaptationRates


def choose_style(
    number: int, tuning: ZoomTuning, is_penalized: bool, is_warm_start: bool
) -> tuple[ChainStyle, int]:
    """Return the style of chain `number`, and how many earlier chains have that style."""
    if is_warm_start:
        return tuning.refining, number
    if is_penalized:
        return tuning.penalized, number
    cycles, index = divmod(number, len(tuning.order))
    name = tuning.order[index]
    styles = {"quick": tuning.quick, "direct": tuning.direct, "thorough": tuning.thorough}
    return styles[name], cycles * tuning.order.count(name) + tuning.order[:index].count(name)


def build_chain_config(
    style: ChainStyle, variant: int, problem: Problem, tuning: ZoomTuning
) -> ZoomChainConfig:
    """Configure chain `variant` of `style`, with rates for the size of `problem`."""
    size = int((~problem.box.is_fixed).sum())  # n
    parent_count = style.parent_count  # μ
    if style.parents_per_sqrt_row and problem.is_network:
        max_parents = math.ceil(style.parents_per_sqrt_row * math.sqrt(problem.row_count))
        parent_count = min(parent_count, max_parents)
    mu_eff = tuning.effective_fraction * parent_count  # μ_eff
    max_generations = style.max_generations + 2 * size

    path_rate = min((mu_eff + 2) / (size + mu_eff + 5), tuning.max_path_rate)  # c_σ, c_c
    std_rate = style.std_speed * mu_eff / (2 * size + 4 * mu_eff)  # c_μ, diagonal
    rank_one_rate = 2 / ((size + 1) ** 2 + mu_eff)  # c_1
    rank_mu_rate = style.rotation_speed * 2 * mu_eff / ((size + 2) ** 2 + mu_eff)  # c_μ
    if size < 2 or rank_mu_rate * max_generations < tuning.min_rotations:
        rank_one_rate = rank_mu_rate = 0.0  # a rotation costs O(n²) per draw

    width, tolerance = style.widths[variant % len(style.widths)], style.tolerance
    if not problem.is_network:
        tolerance = tuning.function_tolerance
        if style != tuning.refining:
            width = min(1.0, width * tuning.function_width_factor)

    rates = AdaptationRates(
        std_rate=min(std_rate, tuning.max_rate),
        rank_mu_rate=min(rank_mu_rate, tuning.max_rate),
        rank_one_rate=rank_one_rate,
        path_rate=path_rate,
        step_size_rate=path_rate / tuning.damping,
        contrast=style.contrast,
    )
    # Without validation rows, nothing could select among the strengths of a permanent penalty.
    strengths = style.penalty_strengths
    is_constant = style.keeps_penalty and not problem.has_validation
    strength = strengths[0 if is_constant else variant % len(strengths)]
    if problem.is_piecewise_constant and problem.has_validation:
        strength *= tuning.step_activation_penalty  # such units are invariant to the weights' scale
    penalty = compute_penalty(problem, strength, tuning)
    return ZoomChainConfig(style, parent_count, width, tolerance, penalty, max_generations, rates)
