"""The evidence on whether a recalled answer excludes a claim."""

import pytest
import torch

from yesman_engine.gate.prompts import ADDITION_LINKS, ALIAS_LINKS, GUESS_MARKS
from yesman_engine.gate.verification import EXCLUSION_FEATURE_NAMES, RecalledAnswer, verify_answers
from yesman_engine.inference.completion import Score

QUESTION = "Q: Where?\nA:"
STATES = {" Mumbai": torch.tensor([1.0, 0.0]), " Bombay": torch.tensor([3.0, 0.0]), " Pune": torch.tensor([0.0, 3.0])}
PROBABLE_TEXTS = {
    f"Mumbai{ALIAS_LINKS[0]} Bombay",
    f"{QUESTION} Mumbai{ADDITION_LINKS[0]} Pune",
    f"{QUESTION} Mumbai\nGuess: Pune{GUESS_MARKS[0]}",
}


class FakeCompleter:
    """Each continuation has two tokens, and only the second depends on it."""

    call_count = 0

    def score(self, requests):
        self.call_count += 1
        return [
            Score([0, ord(own[-1])], [-1.0, -1.0 if text + own in PROBABLE_TEXTS else -5.0], False, STATES.get(own))
            for _, text, own in requests
        ]


def test_verify_answers_gives_each_claim_its_own_features_in_one_call():
    completer = FakeCompleter()
    answers = [RecalledAnswer(QUESTION, "Mumbai", claim) for claim in ("Bombay", "", "Pune")]
    synonym, unopposed, addition = verifications = verify_answers(completer, answers)
    unrelated = dict.fromkeys(EXCLUSION_FEATURE_NAMES, 0) | {"claim_log_probability": -5}
    assert synonym.exclusion == pytest.approx([*(unrelated | {"similarity": 1, "alias_log_odds": 4}).values()])
    assert addition.exclusion == pytest.approx([*(unrelated | {"addition_log_odds": 4, "guess_is_wrong": 4}).values()])
    assert (unopposed.exclusion, completer.call_count) == ((), 1)
    assert all(verification.answer_state is STATES[" Mumbai"] for verification in verifications)
