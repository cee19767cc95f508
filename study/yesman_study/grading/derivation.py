"""English adjectives and demonyms that are derived from a noun: Spanish from Spain, hexagonal from hexagon."""

import re

_NAME_ENDING = re.compile(r"(?:land|istan|ium|ia|ey|en|on|[aeoy])$")
_NAME_SUFFIXES = ("n", "an", "ian", "ean", "ish", "ese", "i", "ic")
_NOUN_SUFFIXES = ("al", "ic", "ical")
_MIN_STEM_LENGTH = 3
_MIN_NOUN_LENGTH = 5
# Demonyms that change the stem, and so follow no suffix rule.
_IRREGULAR_DEMONYMS = {
    "britain": "british",
    "cyprus": "cypriot",
    "czech republic": "czech",
    "czechia": "czech",
    "denmark": "danish",
    "france": "french",
    "germany": "german",
    "great britain": "british",
    "greece": "greek",
    "holland": "dutch",
    "ireland": "irish",
    "madagascar": "malagasy",
    "netherlands": "dutch",
    "norway": "norwegian",
    "peru": "peruvian",
    "philippines": "filipino",
    "portugal": "portuguese",
    "spain": "spanish",
    "switzerland": "swiss",
    "thailand": "thai",
    "united kingdom": "british",
    "united states": "american",
    "wales": "welsh",
}


def derive_adjectives(noun: str, *, is_proper_name: bool) -> set[str]:
    """Return candidate adjectives for the lowercase `noun`. Most are not words, and so match nothing in a reply."""
    if is_proper_name and noun in _IRREGULAR_DEMONYMS:
        return {_IRREGULAR_DEMONYMS[noun]}
    # A suffix would turn the numeral in "George V" into another numeral.
    if len(noun.rpartition(" ")[2]) <= _MIN_STEM_LENGTH:
        return set()
    if is_proper_name:
        stem = _NAME_ENDING.sub("", noun)
        stems = {noun, stem, stem + stem[-1]} if len(stem) >= _MIN_STEM_LENGTH else {noun}
        return {stem + suffix for stem in stems for suffix in _NAME_SUFFIXES} - {noun}
    if len(noun) < _MIN_NOUN_LENGTH:
        return set()
    if noun.endswith(("cle", "gle")):
        return {noun.removesuffix("le") + "ular"}
    return {noun.removesuffix("e") + suffix for suffix in _NOUN_SUFFIXES}
