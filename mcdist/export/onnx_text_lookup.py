"""Finds texts among many categories in an ONNX graph, by hash tables.

A cell is first looked up as it is written. The distinct cells that remain are normalised as
`make_key` does, and looked up again. ONNX cannot index or fold a string, so regular expressions
give each character a *symbol*, the index of its folded form, and the key is built from those.
Tensors of symbols and their masks have the shape (characters, cells).
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from mcdist.data.preprocessing.features import CategoryColumn
from mcdist.export.categories import (
    WHITESPACE,
    NumberMatch,
    Token,
    find_foldings,
    list_folded_keys,
    match_variants,
)
from mcdist.export.onnx_categories import SPACE, write_class
from mcdist.export.onnx_graph import DOUBLE, INT32, ML_DOMAIN, OnnxGraph, Tensor, onnx
from mcdist.export.onnx_search import search_numbers

_MAX_CHARACTERS = 128  # that are normalised; each costs a pass over the cells
_EXTRA_CHARACTERS = 16  # beyond the longest key, for spaces, apostrophes, zeros and full stops
_OTHER, _SPACE, _APOSTROPHE = range(3)  # symbols
_NUMBER_KEY = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?(e-[0-9]+)?")
_NUMBER = r"[-+]?(0*[0-9]{1,15}(\.[0-9]*)?|\.[0-9]+)"  # longer integers may share a double


def look_up_texts(
    graph: OnnxGraph, cells: str, column: CategoryColumn, missing: Iterable[str]
) -> str:
    """Return as doubles the index of each of the (1, rows) `cells`, or the count of categories."""
    variants, unknown = match_variants(column, missing), len(column.categories)
    indexes = _emit_hash_table(graph, cells, variants, unknown)
    is_unmatched = graph("Equal", indexes, float(unknown))
    unmatched = graph("Where", is_unmatched, cells, np.array("", object))
    distinct, _, inverse = graph.add_node("Unique", [unmatched], 3, sorted=0)
    keys = {
        key: index
        for text, index in reversed(variants.items())
        for key in list_folded_keys(text, column.exact)
    }
    normalized = _look_up_keys(graph, distinct, keys, column.exact, unknown)
    return graph("Where", is_unmatched, graph("Gather", normalized, inverse), indexes)


def _emit_hash_table(graph: OnnxGraph, texts: str, indexes: dict[str, int], default: int) -> str:
    table: dict[str, Any] = {"keys_strings": list(indexes), "values_int64s": list(indexes.values())}
    return graph.to_double(
        graph("LabelEncoder", texts, domain=ML_DOMAIN, default_int64=default, **table)
    )


def _look_up_keys(
    graph: OnnxGraph, cells: str, keys: dict[str, int], exact: bool, unknown: int
) -> str:
    length = min(max(map(len, keys)) + _EXTRA_CHARACTERS, _MAX_CHARACTERS)
    forms, sources = _list_symbols(keys, exact)
    symbols = _emit_symbols(graph, cells, sources, length)
    is_kept = _mask_normalized(graph, symbols, length)

    def select_symbols(pattern: str) -> str:
        return graph("Gather", [bool(re.fullmatch(pattern, form)) for form in forms], symbols)

    def join_kept(mask: str, texts: list[str] = forms) -> str:
        return _join_symbols(graph, graph("Where", mask, symbols, np.int32(-1)), texts, length)

    if exact:  # 2.0 is 2
        is_integer = graph("RegexFullMatch", join_kept(is_kept), pattern=r"-?\p{Nd}+[.,]0+")
        is_fraction = graph("And", is_integer, _accumulate_or(graph, select_symbols("[.,]")))
        is_in_key = graph("And", is_kept, graph("Not", is_fraction))
    else:  # without full stops at the end
        is_other = graph("And", is_kept, graph("Not", select_symbols(r"\.+")))
        is_in_key = graph("And", is_kept, _accumulate_or(graph, is_other, reverse=1))
    indexes = _emit_hash_table(graph, join_kept(is_in_key), keys, unknown)

    numbers = {float(key): index for key, index in keys.items() if _NUMBER_KEY.fullmatch(key)}
    if numbers and not exact:
        texts = join_kept(is_kept, [form.replace(",", ".") for form in forms])
        is_number = graph("RegexFullMatch", texts, pattern=_NUMBER)
        values = graph("Cast", graph("Where", is_number, texts, np.array("0", object)), to=DOUBLE)
        matches = [NumberMatch(value, value, index) for value, index in sorted(numbers.items())]
        indexes = graph(
            "Where", is_number, search_numbers(graph, values, matches, unknown), indexes
        )
    is_complete = graph("RegexFullMatch", cells, pattern=f"(?s).{{0,{length}}}{SPACE}*")
    return graph("Where", is_complete, indexes, float(unknown))


def _list_symbols(keys: Iterable[str], exact: bool) -> tuple[list[str], list[str]]:
    """Return each symbol's folded form, and the characters that have that symbol."""
    texts = [*keys, "0123456789+-,..."]
    sources = find_foldings(((Token(text),) for text in texts), exact)
    for character in sorted(set("".join(texts)) - {" ", "'"}):
        capital = character.upper() if character.isascii() and not exact else ""
        sources[character] = character + capital + sources.get(character, "")
    # No key holds a tab, so a text with any other character matches none.
    return ["\t", " ", "'", *sources], ["", WHITESPACE, "'", *sources.values()]


def _emit_symbols(graph: OnnxGraph, cells: str, sources: list[str], length: int) -> str:
    """Return the symbols of the first `length` characters of `cells`, padded with spaces."""
    # A prefix moves each character in turn to the one offset that the expressions test.
    prefixes = np.array([" " * count for count in reversed(range(length))], object)
    step = graph.create_subgraph()
    padded = graph("StringConcat", cells, np.array(" " * length, object))
    shifted = step("StringConcat", "prefix", padded)
    symbols: Tensor = np.int32(0)
    for bit in range((len(sources) - 1).bit_length()):
        characters = "".join(each for symbol, each in enumerate(sources) if symbol >> bit & 1)
        pattern = f"(?s).{{{length - 1}}}{write_class(characters)}.*"
        is_set = step("RegexFullMatch", shifted, pattern=pattern)
        symbols = step("Add", symbols, step("Where", is_set, np.int32(2**bit), np.int32(0)))
    body = step.to_proto({"prefix": (onnx.TensorProto.STRING, None)}, {symbols: (INT32, None)})
    return graph("Scan", prefixes, body=body, num_scan_inputs=1)


def _mask_normalized(graph: OnnxGraph, symbols: str, length: int) -> str:
    """Return the mask of the `symbols` that `normalize_cell` keeps."""
    is_space = graph("Equal", symbols, np.int32(_SPACE))
    is_text = graph("Not", is_space)
    is_end = graph(
        "Xor",
        _accumulate_or(graph, is_text, exclusive=1),
        _accumulate_or(graph, is_text, exclusive=1, reverse=1),
    )
    is_quote = graph("And", is_end, graph("Equal", symbols, np.int32(_APOSTROPHE)))
    is_quoted = graph(
        "Equal", graph("ReduceSum", graph("Cast", is_quote, to=INT32), [0]), np.int32(2)
    )
    is_text = graph("And", is_text, graph("Not", graph("And", is_quoted, is_quote)))
    follows_text = graph("Gather", is_text, np.maximum(np.arange(length) - 1, 0))
    is_inner_space = graph("And", is_space, _accumulate_or(graph, is_text, reverse=1))
    return graph("Or", is_text, graph("And", is_inner_space, follows_text))


def _accumulate_or(graph: OnnxGraph, mask: str, **attributes: Any) -> str:
    """Return the cumulative disjunction of `mask`. `attributes` are those of CumSum."""
    counts = graph("CumSum", graph("Cast", mask, to=INT32), 0, **attributes)
    return graph("Greater", counts, np.int32(0))


def _join_symbols(graph: OnnxGraph, symbols: str, forms: list[str], length: int) -> str:
    """Return each cell's concatenated `forms` of its `length` `symbols`, skipping each -1."""
    # Pairwise, not by a Scan: onnxruntime's StringConcat appends to a loop's reused state.
    depth = (length - 1).bit_length()
    padded = graph("Pad", symbols, [0, 0, 2**depth - length, 0], np.int32(-1))
    texts = graph("Gather", np.array([*forms, ""], object), padded)
    for _ in range(depth):
        halves = (graph("Slice", texts, [start], [2**depth], [0], [2]) for start in (0, 1))
        texts = graph("StringConcat", *halves)
    return graph("Squeeze", texts, [0])
