"""Comparison keys for detecting duplicate questions and answers."""

import re
import unicodedata

# Punctuation that changes the meaning: 1.5 is not 15, -40 is not 40, C# is not C, and (2+3)*4 is not 2+3*4.
SIGNIFICANT_PUNCTUATION = re.compile(
    r"""( [#%*/]
        | (?<=\d)[,:](?=\d) | (?<![^\W\d])\.(?=\d)
        | (?<![^\W\d]{2})[-–](?=\d) | (?<=[\d)])\ [-–]\ (?=[\d(])
        | \((?=\d+\ ?[-+*/×÷]) )""",
    re.VERBOSE,
)
LETTERS = re.compile(r"[^\W\d_]+")
MAX_SYMBOL_LENGTH = 2  # Co, mW
MAX_MIXED_CASE_SYMBOL_LENGTH = 6  # CoCl, MBps


def get_comparison_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing and punctuation."""
    pieces = SIGNIFICANT_PUNCTUATION.split(text.casefold())
    pieces[::2] = ["".join(filter(_is_content, piece)) for piece in pieces[::2]]
    # An answer may be nothing but punctuation, as in "Which mark ends a question?".
    return "".join(pieces).replace(" ", "").replace("–", "-") or text


def is_same_text(first: str, second: str) -> bool:
    """Compare like `get_comparison_key`, except that case distinguishes symbols: Co and CO, 5 mW and 5 MW."""
    if get_comparison_key(first) != get_comparison_key(second):
        return False
    word_pairs = zip(LETTERS.findall(first), LETTERS.findall(second), strict=False)
    differences = [pair for pair in word_pairs if pair[0] != pair[1]]
    return not differences or not all(_are_distinct_symbols(*pair) for pair in differences)


def _are_distinct_symbols(first: str, second: str) -> bool:
    if first.casefold() != second.casefold():
        return False
    has_mixed_case = any(not (word.islower() or word.isupper() or word.istitle()) for word in (first, second))
    return len(first) <= (MAX_MIXED_CASE_SYMBOL_LENGTH if has_mixed_case else MAX_SYMBOL_LENGTH)


def _is_content(character: str) -> bool:
    return not unicodedata.category(character).startswith(("P", "Z"))
