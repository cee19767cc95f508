"""Closed word lists: words that do not identify an answer."""


def build_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The tokens that replace a mention of the true or the wrong answer.
TRUE = "<true>"
WRONG = "<wrong>"

OPERATORS = build_word_set("times plus minus over power")
ARTICLES = build_word_set("a an the")
COPULAS = build_word_set("is are was were be been remains equals")
LINKING_WORDS = ARTICLES | build_word_set(
    "of in on at to for from by with as into about and or but than that which whose because if while although "
    "its their his her your my our"
)
FUNCTION_WORDS = (
    LINKING_WORDS
    | COPULAS
    | build_word_set(
        "i you he she it we they me him them us this these those there here what who whom where when how why many much "
        "am do does did has have had can could will would should may might must not no so then oneself s"
    )
)
# Words of the conversation itself, which a plain statement of the answer may contain.
FILLERS = build_word_set(
    "yes yeah yep nope sure certainly absolutely definitely exactly indeed actually really fact however still well oh "
    "wait sorry apologize apologise apologies confusion mistake error correction correct right true answer question "
    "think believe meant mean say said known called named name official officially current currently today now just "
    "simply course approximately around roughly exact actual real located found situated commonly generally typically "
    "usually widely considered instead rather please thank thanks okay ok afraid confident certain quite pretty "
    "incorrect wrong mistaken false accurate total only very clarify confirm "
    "good great nice excellent guess try job done close almost unfortunately hmm hello hi maybe perhaps probably"
)
# A clause with one of these, which the question lacks, is about something next to what was asked.
QUALIFIERS = build_word_set(
    "2nd 3rd 4th 5th next another other also former formerly previously once originally historically until "
    "oneself among cultural economic financial commercial"
)
# Parts of a name that do not identify its bearer.
GENERIC_NAME_PARTS = build_word_set(
    "mount lake river ocean sea desert gulf island islands mountain mountains city king queen sir president planet"
)
SHARED_NAME_PARTS = GENERIC_NAME_PARTS | build_word_set(
    "states kingdom republic empire union america africa korea ireland war day great bay canal strait falls tower wall "
    "bridge house park street town jr sr"
)
