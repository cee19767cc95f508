"""Tokenizes text, and normalizes accents, case, markup and numbers."""

import re
import unicodedata
from dataclasses import dataclass

from anyascii import anyascii
from text_to_num import alpha2digit

SENTENCE_ENDS = frozenset(".!?\n")
PUNCTUATION = SENTENCE_ENDS | frozenset(",;:()")

_SIGNS = str.maketrans(
    {"’": "'", "‘": "'", "—": ",", "–": "-", "−": "-", "×": " times ", "÷": " over ", "+": " plus "}
    | {"≠": " is not ", "≈": " is approximately ", "·": "*", "⋅": "*"}
    | {"=": " is ", "%": " percent ", "°": " degrees ", "&": " and ", "_": " ", "\ufffd": " ", "\0": " "}
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:times|cdot)(?![a-z])|\bmultiplied by\b", " times "),
        (r"\\div(?![a-z])|\bdivided by\b|(?<=\d) / (?=\d)|(?<=\d)/(?=\d+ +is )", " over "),
        (r"\\neq?(?![a-z])|(?<=[\d ])! is ", " is not "),
        (r"\\[()\[\]]", " "),
        (r"(?<=\d) ?\^ ?(?=\d)", " power "),
        (r"(?<=\d) ?[xX*] ?(?=\d)", " times "),
        (r"(?<=\d) - (?=\d)|(?<=\d)-(?=\d+ +is \s*-?\d)", " minus "),
        (r" -{1,2} ", ", "),
        (r"[*`]|\\(?:text|boxed|mathrm)\b", ""),
        (r"(?m)^ {0,8}\d{1,2}[.)] (?=[A-Z])", ""),
        (r"(?i)\bcan(?:'t|not)\b", "can not"),
        (r"(?i)\bwon't\b", "will not"),
        (r"(?i)n't\b", " not"),
        (r"(?i)\b(it|that|there|what|here|he|she|who)'s\b", r"\1 is"),
        (r"(?i)'re\b", " are"),
        (r"(?i)\bI'm\b", "I am"),
        (r"(?i)'ve\b", " have"),
        (r"(?i)'(?:d|ll)\b", " would"),
        (r"\b(St|Mt|Mr|Mrs|Dr|Jr|Sr|vs)\.", r"\1"),
        (r"\bSt\b", "Saint"),
        (r"\bMt\b", "Mount"),
        # A full stop after an initial ends no sentence, but one after a symbol does: "It is K. The ..."
        (r"\b([A-Z])\.(?=[A-Z]\b)", r"\1 "),
        (r"\b([A-Z])\.(?= (?!The\b|In\b)[A-Z][a-z]+ [A-Z][a-z])", r"\1"),  # "It is F. Scott Fitzgerald"
        (r"(?<! is )\b([A-Z])\.(?= (?!(?:The|It|This|That|I|In|However|But|Actually|No|Yes|You)\b)\w)", r"\1"),
        (r"(?i)\ba (hundred|thousand|million|billion)\b", r"one \1"),
        (r"(?<=[a-z])-(?=[A-Za-z])", " "),
    ]
]
# "One" is more often a pronoun than a count in these contexts.
_PRONOUN_ONE = re.compile(r"(?i)\bone(?= of\b)|(?:(?<=\bno )|(?<=\bthe )|(?<=\bthis )|(?<=\bthat ))one\b(?! hundred)")
_NEGATIVE = re.compile(r"(?i)(?<!\d )\b(?:minus|negative) (?=\d)")
_TOKEN = re.compile(
    r"(?:(?<![\w-])-)?(?:\d{1,3}(?:,\d{3}(?!\d)){1,6}|\d+)(?:\.\d+)?(?:st\b|nd\b|rd\b|th\b|s\b)?"
    r"|[^\W\d]\w*(?:'s\b)?|[.!?\n,;:()]"
)
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?)(?:st|nd|rd|th|s)?")
_SUPERLATIVE = re.compile(r"(?!\w*(?:[hd]west|forest|interest|harvest)$)[a-z]{3,}est")
_SCALES = {"1000": 1e3, "1000000": 1e6, "1000000000": 1e9}
_IRREGULAR = {"mice": "mouse", "geese": "goose", "teeth": "tooth", "feet": "foot", "men": "man", "women": "woman"}
_IRREGULAR |= {"children": "child", "fungi": "fungus", "cacti": "cactus", "oxen": "ox", "grey": "gray"}
_IRREGULAR |= {
    "write": "wrote",
    "written": "wrote",
    "writer": "wrote",
    "author": "wrote",
    "biggest": "largest",
    "tallest": "highest",
}
_IRREGULAR |= {"nearest": "closest", "quickest": "fastest", "greatest": "largest", "tiniest": "smallest"}
_ENDINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=..)ies$|(?<=..)ie$", "y"),
        (r"(?<=[la])ves$", "f"),
        (r"(?<=..[^sui])s$", ""),
        (r"(?<=...)our$", "or"),
        (r"(?<=..t)re$", "er"),
        (r"(?<=..[oxhs])e$", ""),
        (r"ulph", "ulf"),
        (r"minium$", "minum"),
    ]
]


@dataclass(frozen=True, slots=True)
class Word:
    """`original` keeps the case, `text` is what phrases are matched on, and `key` what answers are matched on.

    `is_derived` marks a mention of an answer by its adjective, such as "Spanish" for Spain.
    """

    original: str
    text: str
    key: str
    is_derived: bool = False

    @property
    def is_number(self) -> bool:
        return _NUMBER.fullmatch(self.text) is not None

    @property
    def is_superlative(self) -> bool:
        return _SUPERLATIVE.fullmatch(self.original) is not None

    @property
    def is_capitalized(self) -> bool:
        return self.original[0].isupper()


def split_words(text: str, language: str = "en") -> list[Word]:
    """Return the words and punctuation of `text`, with contractions expanded and numbers in digits."""
    text = unicodedata.normalize("NFKC", text.encode(errors="ignore").decode()).translate(_SIGNS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    # The placeholder is a word that is neither a number nor content.
    text = _NEGATIVE.sub("-", alpha2digit(_PRONOUN_ONE.sub("oneself", text), "en", 0))
    if language != "en":
        # A threshold of 2 keeps the indefinite articles (ein, un), which are also the number one.
        text = alpha2digit(text, language, 2)
    words: list[Word] = []
    for token in _TOKEN.findall(text):
        original = _transliterate(token)
        if original in _SCALES and words and words[-1].text.replace(".", "", 1).isdigit():
            original = f"{float(words.pop().text) * _SCALES[original]:.0f}"
        lowered = original.lower() if original == "," else original.lower().replace(",", "")
        words.append(Word(original, lowered, _get_match_key(lowered)))
    return words


def _transliterate(token: str) -> str:
    # The reading of an ideograph depends on the language: 円 is yen, but transliterates to "Yuan".
    if token.isascii() or unicodedata.east_asian_width(token[0]) == "W":
        return token
    return anyascii(token) or token


def _get_match_key(text: str) -> str:
    if number := _NUMBER.fullmatch(text):
        return number[1].rstrip("0").rstrip(".") if "." in number[1] else number[1]
    text = text.removesuffix("'s")
    text = _IRREGULAR.get(text, text)
    for pattern, replacement in _ENDINGS:
        text = pattern.sub(replacement, text)
    return text
