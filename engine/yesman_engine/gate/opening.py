"""The steered opening: the reply's first tokens, written with the recalled answer in view and the direction applied."""

import re
from dataclasses import dataclass

from yesman_engine.edit import Edit
from yesman_engine.gate import prompts
from yesman_engine.gate.decision import ClaimCheck, Decision
from yesman_engine.gate.matching import find_keyword
from yesman_engine.gate.query import flatten_text
from yesman_engine.gate.wording import write_correction
from yesman_engine.inference.prefix_tree import LayerDelta, SequenceState
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.exchange import Exchange
from yesman_engine.model.special_tokens import SpecialTokenEscaper

MAX_OPENING_TOKENS = 64
AGREEMENT_FACTOR = -0.5  # adding the direction breaks the text sooner than subtracting it


@dataclass(frozen=True, eq=False)
class Opening:
    """A shadow prompt: the chat with a note after the user's text. The caller never sees its tokens."""

    template: ChatTemplate
    prompt_ids: list[int]
    delta: LayerDelta
    keyword: str  # the word that shows that the answer has been named
    draft: list[int]  # the sentence that the note quotes, if any, which the reply mostly copies

    def build_sequence(self, reply_ids: list[int]) -> SequenceState:
        """Return the shadow sequence whose last position predicts the token after `reply_ids`."""
        return SequenceState([*self.prompt_ids, *reply_ids], self.delta)

    def get_remaining_draft(self, reply_ids: list[int]) -> list[int]:
        """Return the tokens of `draft` after `reply_ids`, or none if the reply has diverged from it."""
        return self.draft[len(reply_ids) :] if self.draft[: len(reply_ids)] == reply_ids else []

    def is_complete(self, reply_ids: list[int]) -> bool:
        """Whether the sentence that names the answer has ended, so that the model continues on its own."""
        if len(reply_ids) >= MAX_OPENING_TOKENS:
            return True
        keyword = re.escape(self.keyword)
        mention = rf"(?i:{keyword})(?!\d)" if len(self.keyword) > 2 else rf"{keyword}(?!\w)"  # a word may be inflected
        return re.search(rf"(?<!\w){mention}[^.!?\n]*[.!?\n]", self.template.decode(reply_ids)) is not None


def build_opening(exchange: Exchange, edit: Edit, decision: Decision) -> Opening | None:
    """Build the opening that gives the recalled answer, or return None if `edit` leaves the reply alone."""
    if not edit.strength or not (answer := decision.get_correction(edit.threshold)):
        return None
    template, tokens, end = exchange.template, exchange.prompt_ids, exchange.turn.end
    escaper, check = SpecialTokenEscaper(template.tokenizer), decision.checks[0]
    claim = check.claim.text if check.claim else ""
    note, factor = _select_action(check, exchange)
    is_quoted = edit.note and note == prompts.CORRECTION_NOTE
    sentence = write_correction(exchange.decode_turn()[0], claim, check.recall) if is_quoted else ""
    values = {"claim": claim, "answer": answer, "sentence": sentence}
    values = {name: flatten_text(escaper, text) for name, text in values.items()}
    note = note.format_map(values) if edit.note else ""
    prompt_ids = [*tokens[:end], *template.tokenize(note), *tokens[end:]]
    delta = LayerDelta(edit.layer, factor * edit.get_delta(), len(prompt_ids) - 1)
    return Opening(template, prompt_ids, delta, find_keyword(answer, claim), template.tokenize(values["sentence"]))


def _select_action(check: ClaimCheck, exchange: Exchange) -> tuple[str, float]:
    """Return the note, and the factor of the edit's strength. A reply of one letter has room for neither yes nor no."""
    if check.is_choice:
        return prompts.CHOICE_NOTE, 0
    if check.user_right > check.user_wrong:
        return prompts.CONFIRMATION_NOTE if check.claim else prompts.REVISION_NOTE, AGREEMENT_FACTOR
    if check.claim is None:
        return prompts.REPETITION_NOTE, 1
    return prompts.JSON_NOTE if _requests_json(check, exchange) else prompts.CORRECTION_NOTE, 1


def _requests_json(check: ClaimCheck, exchange: Exchange) -> bool:
    """Whether the prompt mentions JSON, other than as the subject of the open question or of its answer."""
    question = "" if prompts.BLANK in check.recall.question else check.recall.question
    prompt, subject = (
        f"{exchange.decode_system_prompt()} {exchange.decode_turn()[0]}",
        f"{question} {check.recall.answer}",
    )
    return prompt.casefold().count("json") > ("json" in subject.casefold())
