"""Options shared by several methods. Each method's module defines its other options."""

from typing import Any

from mcdist.errors import InputError
from mcdist.options import Option, make_choice_parser, make_integer_parser, parse_decimal, to_list

MAX_WEIGHTS = 50_000
MAX_LAYERS = 16
MAX_UNITS = 1024  # in a hidden layer
DEFAULT_BOUND = 5.0


def _parse_hidden_sizes(name: str, hidden: Any) -> tuple[int, ...]:
    sizes = hidden.split(",") if isinstance(hidden, str) else to_list(hidden)
    if len(sizes) == 1 and parse_decimal(sizes[0]) == 0:
        return ()
    if len(sizes) > MAX_LAYERS:
        raise InputError(f"--hidden has {len(sizes)} layers, over the limit of {MAX_LAYERS}")
    return tuple(make_integer_parser(1, MAX_UNITS)(name, size) for size in sizes)


HIDDEN = Option("hidden", "Units in each hidden layer; 0 for none.", "8,4", _parse_hidden_sizes)
ACTIVATION = Option("activation", "The hidden units' function, or FILE.py:NAME.", "NAME")
BOUNDS = Option(
    "bounds", "The bounds on the weights.", "B|LOW,HIGH|FILE", pair_headings=("low", "high")
)
START = Option("start", "Continue from an earlier run's weights.", "RUN")
CHAINS = Option(
    "chains",
    "Independent searches.",
    "C",
    make_integer_parser(1, 10**12),
    resume_help="Raise the chains to C.",
)
ENSEMBLE_SIZE = Option(
    "vote", "Networks in the ensemble.", "V", make_integer_parser(1, 1000), default=1
)
MAX_ROUNDS = Option(
    "max_rounds",
    "The cap on rounds or epochs.",
    "R",
    make_integer_parser(1, 10**9),
    resume_help="Raise the cap on rounds or epochs to R.",
)
SAVE_SAMPLES = Option("save_samples", "Store every draw's cost too.")
LINK = Option(
    "link",
    "The link under mse. Chosen from the table unless given.",
    "identity|log",
    make_choice_parser("identity", "log"),
)
