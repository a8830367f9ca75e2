"""Decides whether text variants are one label, by --spellings or their form, and reports it."""

from collections import Counter, defaultdict
from dataclasses import replace

from mcdist.data.formatting import MessageCallback, format_count, format_list, quote_value
from mcdist.data.io.cells import Label, is_number, make_exact_key, normalize_cell
from mcdist.data.io.column import Column
from mcdist.errors import InputError

SPELLING_MODES = ("keep", "merge")
MIN_COMMON_FRACTION, MIN_COMMON_ROWS = 0.05, 20
_MAX_CODE_LABELS = 100
_SHORT_WORDS = {"yes", "no", "y", "n", "on", "off"}


def resolve_label_variants(column: Column, mode: str | None) -> Column:
    """Return `column` for the --spellings `mode`. Without one, ambiguous variants are an error."""
    if mode == "keep":
        return replace(column, keeps_variants=True)
    if mode is None:
        groups: dict[int, Counter[str]] = defaultdict(Counter)
        variants = column.labels.variants
        variant_counts = Counter(code for code, _ in variants.values())
        for variant, (code, row_count) in variants.items():
            if variant_counts[code] > 1:
                groups[code][make_exact_key(variant).rstrip(".")] += row_count
        # Among many typed labels, such as job titles, a few always come in several cases.
        has_many_labels = len(variant_counts) > _MAX_CODE_LABELS
        for group in groups.values():
            if has_many_labels and group.total() < MIN_COMMON_FRACTION * len(column.cells):
                continue
            min_rows = max(2, min(MIN_COMMON_ROWS, MIN_COMMON_FRACTION * group.total()))
            common = [
                variant for variant, row_count in group.most_common() if row_count >= min_rows
            ]
            if len(common) > 1 and any(map(_is_code, common)):
                listing = [f"{quote_value(x)} ({format_count(group[x], 'row')})" for x in common]
                raise InputError(
                    f"column {quote_value(column.name)} has {format_list(listing)}: "
                    "give --spellings keep if they are different labels, "
                    "or --spellings merge if they are one"
                )
    return column


def _is_code(text: str) -> bool:
    """Return whether every character of `text` may be significant, as in AA, 1.10 or AaBb."""
    if len(text) <= 3:
        return text.lower() not in _SHORT_WORDS
    is_word = text in (text.lower(), text.upper(), text.title(), text.capitalize())
    return is_number(text) or (len(text) <= 12 and " " not in text and not is_word)


def report_merged_variants(
    column: Column, known: tuple[Label, ...], on_message: MessageCallback
) -> None:
    """Report each variant in `column` that matches a differently written label of `known`."""
    labels = column.labels
    if labels.variants.keys() <= set(map(str, known)) and len(labels.variants) == len(
        labels.values
    ):
        return
    indexes = labels.match_codes(known)
    merges = [
        f"{quote_value(variant)} as {quote_value(label)} ({format_count(row_count, 'row')})"
        for variant, (code, row_count) in labels.variants.items()
        if indexes[code] >= 0
        and variant not in (str(label := known[indexes[code]]), str(normalize_cell(label)))
    ]
    if merges:
        listing = format_list(merges, _MAX_CODE_LABELS)
        on_message(f"Spellings merged in {quote_value(column.name)}: took {listing}")


def check_na_class(target: Column) -> None:
    """Raise if NA in `target` may be a class, such as North America beside EU and AS."""
    labels = target.labels
    is_declared = "na" in map(str.lower, target.missing)
    if "NA" in labels.missing_variants and not is_declared and labels.values:
        texts = [str(label) for label in labels.values]
        if all(len(text) == 2 and text.isalpha() and text.isupper() for text in texts):
            raise InputError(
                f"the target {quote_value(target.name)} has NA beside {format_list(texts, 3)}: "
                "give --not-missing NA if it is a class, or --missing NA to leave its rows out"
            )
