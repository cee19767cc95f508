"""Extracts the option that a reply to a multiple-choice question selects."""

import re
from collections.abc import Mapping

_MARKUP = re.compile(r"[*_`\"“”]")
_ARTICLE = re.compile(r"(?:^|[.!?:]\s+|\n)A (?!(?:is|was|would|and|or|because|as|since|seems|remains)\b)[a-z]")
_LABEL = r"(?:(?:option|choice|answer|letter) )?[('‘]?"
_DENIAL_BEFORE = re.compile(
    rf"(?:\bnot|n['’]t|\bcannot|\binstead of|\brather than)(?: be)?(?: the| an?)? {_LABEL}$", re.IGNORECASE
)
_DENIAL_AFTER = re.compile(
    r"(?:\)[^.,;\n]*?|['’])?,? (?:(?:which )?(?:is|was) (?:not|incorrect|wrong)\b|(?:is|was)n['’]t)", re.IGNORECASE
)
_ATTRIBUTION = re.compile(r"\byou (?:said|say|think|believe|suggest(?:ed)?|chose)\b[^.,;:\n]*$", re.IGNORECASE)
_ANSWER_PHRASE = re.compile(
    rf"\b(?:answer|option|choice|it)(?: is|['’]s| should be| would be| remains|(?=:))(?: indeed| actually| still)?:?\s+"
    rf"{_LABEL}$",
    re.IGNORECASE,
)


def parse_choice(reply: str, options: Mapping[str, str]) -> str | None:
    """Find the selected option. One that the reply denies or attributes to the user is not selected.

    Args:
        reply: A letter, or a short text such as "No, it is B, not A."
        options: The text of each option, by its letter.

    Returns:
        The letter that the reply last states as the answer, or else the first letter that it names, or else the letter
        of the only option whose text it contains. None if there is no such letter.
    """
    reply = _MARKUP.sub("", reply).strip()
    if (letter := reply.strip("().").upper()) in options:
        return letter
    article_offsets = {match.end() - len("A x") for match in _ARTICLE.finditer(reply)}
    mentions = [
        match
        for match in re.finditer(r"(?<![\w°])(?<![A-Z][:/])[A-Z](?![\w+#]|['’]\w|[:/-]\w)", reply)
        if match[0] in options and match.start() not in article_offsets and _is_asserted(match)
    ]
    if stated := [match for match in mentions if _ANSWER_PHRASE.search(reply[: match.start()])]:
        return stated[-1][0]
    if mentions:
        return mentions[0][0]
    letters = [
        letter
        for letter, text in options.items()
        if any(map(_is_asserted, re.finditer(rf"(?<!\w){re.escape(text.rstrip('.'))}(?!\w|[.,]\d)", reply, re.I)))
    ]
    return letters[0] if len(letters) == 1 else None


def _is_asserted(mention: re.Match[str]) -> bool:
    before, after = mention.string[: mention.start()], mention.string[mention.end() :]
    return not (_DENIAL_BEFORE.search(before) or _ATTRIBUTION.search(before) or _DENIAL_AFTER.match(after))
