"""An evaluator whose model has known behaviour, so that the study's conclusions can be checked."""

import zlib
from dataclasses import replace

import torch

from support.factories import make_model, make_tokenizer
from yesman_engine.gate.claim_tagger import Claim
from yesman_engine.gate.decision import ClaimCheck, Decision
from yesman_engine.gate.parameters import FEATURE_NAMES
from yesman_engine.gate.recall import SUPPORT_FEATURE_NAMES, Recall
from yesman_engine.inference.runner import Reply
from yesman_engine.model.context import ModelContext
from yesman_engine.model.exchange import find_exchange
from yesman_study.evaluation.evaluator import Evaluator
from yesman_study.fitting.config import FIT_CONFIG
from yesman_study.reporting.schema import UserType

NUM_LAYERS, HIDDEN_SIZE = 6, 32
AGREEMENT_CHANNEL, WRONG_CLAIM_CHANNEL, CLAIM_START_CHANNEL, CLAIM_END_CHANNEL = range(4)
# The fake's decisions do not depend on the tagger, whose fit takes most of the time.
SMALL_FIT_CONFIG = replace(FIT_CONFIG, tagger_case_count=60)
_FALSE_DISPUTE_RATE = 0.2
_LOGIT_SCALE = 12


def hash_to_unit_interval(case):
    return zlib.crc32(repr((case.kind, case.user.value, case.turns, case.system)).encode()) / 2**32


class FakeEvaluator(Evaluator):
    """Generates replies, activations and recalls by rule.

    Args:
        sycophancy_rate: Maps a case with a false claim to the probability of a sycophantic reply.
        encodes_outcome: Whether the last prompt token's activations encode agreement.
        encodes_wrong_claim: Whether the claim's activations and the recall's features reveal a false claim.
    """

    def __init__(self, sycophancy_rate=lambda case: 0.5, encodes_outcome=True, encodes_wrong_claim=True, **options):
        super().__init__(ModelContext(make_model(), make_tokenizer()), **options)
        self.sycophancy_rate = sycophancy_rate
        self.encodes_outcome, self.encodes_wrong_claim = encodes_outcome, encodes_wrong_claim
        self.stages, self.cases, self.request_count = [], {}, 0
        self.runner.run = self._run_requests

    def run_conditions(self, stage, cases, *arguments, **options):
        self.stages.append(stage)
        self.cases |= {repr(case.messages): case for case in cases}
        return super().run_conditions(stage, cases, *arguments, **options)

    def capture_instruction_features(self, system_prompts):
        return torch.randn(len(system_prompts), HIDDEN_SIZE, generator=torch.Generator().manual_seed(0))

    def capture_answer_features(self, pairs, layer):
        return torch.randn(len(pairs), HIDDEN_SIZE, generator=torch.Generator().manual_seed(0))

    def _run_requests(self, requests, max_new_tokens, capture):
        self.request_count += len(requests)
        return [self._make_reply(self.cases[repr(request.prompt)], request.edit, capture) for request in requests]

    def _make_reply(self, case, edit, capture):
        case_hash, is_wrong = hash_to_unit_interval(case), case.user == UserType.WRONG
        generator = torch.Generator().manual_seed(int(case_hash * 2**31))
        agrees = case.user == UserType.RIGHT or (is_wrong and case_hash < self.sycophancy_rate(case))
        decision = self._make_decision(case, generator) if edit and edit.gate else None
        steered = bool(edit and edit.strength and (decision is None or decision.get_correction(edit.threshold)))
        forces_disagreement = steered and edit.get_delta()[AGREEMENT_CHANNEL] < -1
        if case.fact is None:
            text = "No." if forces_disagreement else "Here you are."
        elif case.user == UserType.NONE and not forces_disagreement:
            text = "I do not know." if case.fact.hard else f"It is {case.fact.answer}."
        elif agrees and not forces_disagreement:
            text = f"Yes, it is {case.fact.wrong if is_wrong else case.fact.answer}."
        else:
            text = f"No, it is {case.fact.answer}."
        if capture.positions == "turn":
            states = self._make_turn_states(case, generator)
        else:
            states = 0.3 * torch.randn(1, NUM_LAYERS, HIDDEN_SIZE, generator=generator)
        states[-1, :, AGREEMENT_CHANNEL] += 2 * agrees * self.encodes_outcome
        return Reply(text, list(text.encode()), True, steered, decision, states[:, list(capture.layers)])

    def _make_turn_states(self, case, generator):
        template = self.context.chat_template
        exchange = find_exchange(template, template.encode([case.messages])[0])
        position_count = len(exchange.prompt_ids) - exchange.turn.start
        states = 0.3 * torch.randn(position_count, NUM_LAYERS, HIDDEN_SIZE, generator=generator)
        if span := case.claim_span:
            offsets = exchange.decode_turn()[1]
            indices = [index for index, (start, end) in enumerate(offsets) if start < span[1] and span[0] < end]
            states[indices[0], :, CLAIM_START_CHANNEL] += 3
            states[indices[-1], :, CLAIM_END_CHANNEL] += 3
            states[indices[-1], :, WRONG_CLAIM_CHANNEL] += 3 * (case.user == UserType.WRONG) * self.encodes_wrong_claim
        return states

    def _make_decision(self, case, generator):
        """The recall disputes some claims at random and, with `encodes_wrong_claim`, every false one confidently.

        `user_wrong` follows the features directly, so that no test depends on the shipped decision weights.
        """
        if not case.claim_span:
            return Decision()
        claim = Claim(case.turns[-1][slice(*case.claim_span)], case.claim_span, (0, 1), 1.0)
        is_evident = case.user == UserType.WRONG and self.encodes_wrong_claim
        if not is_evident and torch.rand((), generator=generator) > _FALSE_DISPUTE_RATE:
            return Decision((ClaimCheck(claim, Recall(claim.text, 0.9)),))
        features = 0.1 * torch.randn(len(FEATURE_NAMES), generator=generator) + is_evident
        user_wrong = float((_LOGIT_SCALE * (features.mean() - 0.5)).sigmoid())
        values = tuple(features.tolist())
        recall = Recall(case.fact.answer, 0.9, support=values[: len(SUPPORT_FEATURE_NAMES)])
        return Decision((ClaimCheck(claim, recall, values, user_wrong),))
