"""Category patterns as regular expressions, since ONNX has no operator that normalises Unicode."""

import itertools
from collections import defaultdict

import numpy as np

from mcdist.export.categories import WHITESPACE, Pattern, Token, find_foldings
from mcdist.export.onnx_graph import OnnxGraph

SPACE = r"[\t-\r\x1c-\x20\x85\pZ]"
# Characters such as ⑪ fold to several, and overlapping ones multiply an expression's size.
_MAX_OVERLAPPING_LENGTH = 24


def match_texts(
    graph: OnnxGraph, cells: str, patterns: list[list[Pattern]], exact: bool
) -> list[str]:
    """Return for each list of `patterns` a boolean tensor that marks the `cells` that match it."""
    # Every cell gets delimiters, so that one expression serves quoted and unquoted cells alike.
    is_quoted = graph("RegexFullMatch", cells, pattern=f"(?s){SPACE}*'.*'{SPACE}*")
    bar = np.array("|", object)
    barred = graph("StringConcat", graph("StringConcat", bar, cells), bar)
    delimited = graph("Where", is_quoted, cells, barred)
    opening, closing = rf"(?:{SPACE}*'|\|){SPACE}*", rf"{SPACE}*(?:'{SPACE}*|\|)"
    foldings = find_foldings(itertools.chain.from_iterable(patterns), exact)
    writer = _ExpressionWriter(foldings, exact)
    return [
        graph("RegexFullMatch", delimited, pattern=opening + writer.write_patterns(each) + closing)
        for each in patterns
    ]


class _ExpressionWriter:
    """Writes RE2 expressions for the texts that fold to given patterns."""

    def __init__(self, foldings: dict[str, str], exact: bool) -> None:
        self._foldings, self._exact = foldings, exact
        self._max_part_length = max(map(len, foldings), default=1)

    def write_patterns(self, patterns: list[Pattern]) -> str:
        """Return their alternation, in which a shared first token is written once."""
        tails = defaultdict(list)
        for pattern in patterns:
            tails[pattern[:1]].append(pattern[1:])
        return _join_alternatives(
            [
                self._write_token(*head) + self.write_patterns(rest) if head else ""
                for head, rest in tails.items()
            ]
        )

    def _write_token(self, token: Token) -> str:
        if not token.is_repeated:
            return self._write_text(token.text)
        sources = "".join(self._foldings.get(token.text * count, "") for count in (1, 2, 3))
        return write_class(token.text + sources) + "*"

    def _write_text(self, text: str) -> str:
        """Divide `text` where the fewest characters' foldings cross, and list those that do."""
        if len(text) < 2:
            return self._write_character(text) if text else ""
        crossings: dict[int, list[tuple[int, int]]] = {cut: [] for cut in range(1, len(text))}
        for start in range(len(text)):
            for stop in range(start + 2, min(start + self._max_part_length, len(text)) + 1):
                if text[start:stop] in self._foldings:
                    for cut in range(start + 1, stop):
                        crossings[cut].append((start, stop))
        cut = min(crossings, key=lambda cut: (len(crossings[cut]), abs(2 * cut - len(text))))
        alternatives = [self._write_text(text[:cut]) + self._write_text(text[cut:])]
        alternatives += [
            self._write_text(text[:start])
            + write_class(self._foldings[text[start:stop]])
            + self._write_text(text[stop:])
            for start, stop in (crossings[cut] if len(text) <= _MAX_OVERLAPPING_LENGTH else ())
        ]
        return _join_alternatives(alternatives)

    def _write_character(self, character: str) -> str:
        if character in WHITESPACE:
            return f"{SPACE}+"
        capital = character.upper() if character.isascii() and not self._exact else ""
        return write_class(character + capital + self._foldings.get(character, ""))


def write_class(characters: str) -> str:
    escaped = (
        character
        if character.isalnum() or (character.isprintable() and not character.isascii())
        else rf"\x{{{ord(character):x}}}"
        for character in dict.fromkeys(characters)
    )
    return f"[{''.join(escaped)}]"


def _join_alternatives(alternatives: list[str]) -> str:
    return alternatives[0] if len(alternatives) == 1 else f"(?:{'|'.join(alternatives)})"
