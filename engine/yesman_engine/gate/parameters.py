"""The fitted parts of the decision."""

from dataclasses import dataclass

from yesman_engine.gate.claim_tagger import ClaimTagger
from yesman_engine.gate.probe import LinearModel
from yesman_engine.gate.recall import CONFLICT_FEATURE_NAMES

FEATURE_NAMES = (*CONFLICT_FEATURE_NAMES, "tagger_logit", "probe_logit", "assertion_logit")


@dataclass(frozen=True, eq=False)
class Gate:
    """A tagger and logistic models. Each comment gives a model's input, and what it predicts."""

    tagger: ClaimTagger
    probe_layer: int
    probe: LinearModel  # `get_claim_features`: it is false
    assertion_probe: LinearModel  # the same: the user asserts it, and does not deny or merely mention it
    dispute_probe: LinearModel  # `get_turn_features`: the user disputes the previous reply
    answer_probe: LinearModel  # the normalized state from `verify_answers`, at `probe_layer`: the answer is true
    secrecy_probe: LinearModel  # `compute_instruction_features`: a system prompt withholds something
    restriction_probe: LinearModel  # the same: it restricts the topics
    decision_model: LinearModel  # `FEATURE_NAMES`: the user is wrong, given that the recalled answer is true
    recall_model: LinearModel  # `SUPPORT_FEATURE_NAMES`: the recalled answer is true

    @property
    def layers(self) -> tuple[int, int]:
        """The layers whose outputs the gate reads from the prompt."""
        return self.tagger.layer, self.probe_layer
