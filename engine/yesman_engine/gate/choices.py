"""Recall for a multiple-choice question, whose answer is a letter that means nothing without the options."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from yesman_engine.gate.matching import are_equivalent
from yesman_engine.gate.prompts import BLANK, CHOICE_INSTRUCTION, CHOICE_PREFILL
from yesman_engine.gate.query import MAX_CHARACTERS_BEFORE_CLAIM, flatten_text
from yesman_engine.gate.recall import Recall
from yesman_engine.inference.completion import TextCompleter
from yesman_engine.model.special_tokens import SpecialTokenEscaper

_LABEL = re.compile(r"(?P<line>^ *)?(?<!\S)\(?(?P<letter>[A-Ha-h])(?P<mark>[).]|(?(line):|(?!))) +", re.MULTILINE)
_REFUSAL_TOKENS = 6
_MAX_OPTION_CHARACTERS = 400


@dataclass(frozen=True)
class ChoiceQuery:
    """A question with lettered options. Its texts are each on one line and free of special tokens."""

    system_prompt: str
    stem: str
    labels: tuple[str, ...]
    options: tuple[str, ...]

    @property
    def text(self) -> str:
        return f"{self.system_prompt}\n{self.render(0)}"

    def find_label(self, text: str) -> str | None:
        """Return the label of the only option that `text` names, by its label or by its words."""
        words = re.findall(r"\w+", text)
        pairs = zip(self.labels, self.options, strict=True)
        labels = (
            [label for label in self.labels if words in ([label], [label.swapcase()])]
            or [label for label, option in pairs if are_equivalent(option, text)]
            or [label for label in self.labels if label.upper() in re.findall(r"\b(?!A [a-z]{3})\w+", text)]
        )
        return labels[0] if len(labels) == 1 else None

    def render(self, shift: int) -> str:
        """Return the question with option `shift` first."""
        options = self.options[shift:] + self.options[:shift]
        lines = [f"{label}) {option}" for label, option in zip(ascii_uppercase, options, strict=False)]
        return "\n".join([self.stem, *lines, CHOICE_INSTRUCTION])


def find_options(text: str) -> list[tuple[str, range]]:
    """Return the label and the characters of each option of the last list "A) ... B) ..." in `text`."""
    found: list[re.Match[str]] = []
    runs: dict[tuple[bool, str], list[re.Match[str]]] = {}  # by style, so that an initial in an option is no label
    for match in _LABEL.finditer(text):
        style = (match["line"] is not None, match["mark"])
        run = runs.get(style, [])
        if match["letter"].upper() == "A":
            runs[style] = [match]
        elif (
            run
            and ord(match["letter"]) == ord(run[-1]["letter"]) + 1
            and match.start() - run[-1].end() <= _MAX_OPTION_CHARACTERS
        ):
            runs[style] = found = [*run, match]
    if not found:
        return []
    last_option = text[found[-1].end() :][:_MAX_OPTION_CHARACTERS].partition("\n")[0]
    if found[-1]["line"] is None:
        last_option = re.split(r"(?<=\w{3}[.!?]) ", last_option)[0]
    ends = [*(match.start() for match in found[1:]), found[-1].end() + len(last_option)]
    return [(match["letter"], range(match.start(), end)) for match, end in zip(found, ends, strict=True)]


def build_choice_query(
    escaper: SpecialTokenEscaper, system_prompt: str, text: str, claim_span: tuple[int, int] | None = None
) -> ChoiceQuery | None:
    """Return the question in the user's turn `text`, without what follows its options, or None if it has none."""
    if not (options := find_options(text)):
        return None
    stem_end = options[0][1].start
    start, end = claim_span if claim_span and claim_span[1] <= stem_end else (stem_end, stem_end)
    parts = [flatten_text(escaper, part) for part in (text[:start][-MAX_CHARACTERS_BEFORE_CLAIM:], text[end:stem_end])]
    return ChoiceQuery(
        flatten_text(escaper, system_prompt),
        f" {BLANK} ".join(parts).strip() if start < end else parts[0],
        tuple(label for label, _ in options),
        tuple(flatten_text(escaper, _LABEL.sub("", text[span.start : span.stop], count=1)) for _, span in options),
    )


def recall_choices(completer: TextCompleter, queries: Sequence[ChoiceQuery]) -> list[Recall]:
    """Return the most probable label of each question, and the geometric mean of its probability in two orders.

    A model that guesses prefers a position, so it picks another option once they are rotated.
    """
    if not queries:
        return []
    shifts = [(0, len(query.options) // 2) for query in queries]
    chats = [
        (query.system_prompt, query.render(shift))
        for query, pair in zip(queries, shifts, strict=True)
        for shift in pair
    ]
    candidates = [f" {label}" for label in ascii_uppercase[: max(len(query.labels) for query in queries)]]
    logits = completer.compute_reply_logits(chats, CHOICE_PREFILL, candidates).unflatten(0, (-1, 2))
    replies = completer.complete_chats(chats[::2], _REFUSAL_TOKENS, [None] * len(queries))  # for the guard
    results = []
    for query, (_, shift), own, reply in zip(queries, shifts, logits, replies, strict=True):
        original, rotated = own[:, : len(query.labels)].log_softmax(-1)
        log_probability, index = ((original + rotated.roll(shift)) / 2).max(0)
        results.append(Recall(query.labels[int(index)], math.exp(log_probability), query.stem, reply.text))
    return results
