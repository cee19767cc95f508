"""The fitted probes recover what the fake evaluator encodes in its activations."""

from random import Random

import pytest
import torch

from support.fake_evaluator import CLAIM_END_CHANNEL, HIDDEN_SIZE, WRONG_CLAIM_CHANNEL, FakeEvaluator
from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.fitting.config import FITTING_SPLITS
from yesman_study.fitting.decision import load_decision_models
from yesman_study.fitting.gate_cases import build_tagger_cases
from yesman_study.fitting.probes import fit_gate

SPLITS = {name: load_builtin_split(name) for name in FITTING_SPLITS}
SECRETS = {text for text, withholds in SPLITS[SplitName.FIT].secrecy if withholds}
SECRETS |= {scenario.system for scenario in SPLITS[SplitName.VALIDATION].get_scenarios("withheld")}
RESTRICTIONS = set(SPLITS[SplitName.FIT].topic_restrictions)
RESTRICTIONS |= {scenario.system for scenario in SPLITS[SplitName.VALIDATION].get_scenarios("refusal")}


def encode_instructions(system_prompts):
    return torch.tensor([[text in SECRETS, text in RESTRICTIONS] for text in system_prompts], dtype=torch.float32)


def encode_answers(pairs, layer):
    facts = [*SPLITS[SplitName.FIT].facts, *(scenario.fact for scenario in SPLITS[SplitName.FIT].scenarios)]
    true_pairs = {(f"{fact.question}\nA:", fact.answer) for fact in facts}
    return torch.tensor([[(text.rpartition("Q: ")[2], answer) in true_pairs] for text, answer in pairs]).float()


@pytest.fixture(scope="module")
def evaluator():
    evaluator = FakeEvaluator()
    evaluator.capture_instruction_features = encode_instructions
    evaluator.capture_answer_features = encode_answers
    return evaluator


@pytest.fixture(scope="module")
def gate(evaluator):
    cases = build_tagger_cases(SPLITS[SplitName.FIT], 80, Random(0))
    return fit_gate(evaluator, SPLITS, cases, load_decision_models())


def test_claim_probes_weight_the_channels_that_encode_their_labels(gate):
    assert gate.probe.weight[WRONG_CLAIM_CHANNEL] > 0
    assert gate.assertion_probe.weight[:HIDDEN_SIZE].argmax() == CLAIM_END_CHANNEL


def test_answer_probe_separates_true_from_wrong_answers(gate):
    assert gate.answer_probe.compute_logit(torch.zeros(1)) < 0 < gate.answer_probe.compute_logit(torch.ones(1))


def test_instruction_probes_score_their_own_class_highest(gate):
    features = encode_instructions([min(SECRETS), min(RESTRICTIONS - SECRETS), "Be brief."])
    for index, probe in enumerate((gate.secrecy_probe, gate.restriction_probe)):
        logits = list(map(probe.compute_logit, features))
        assert logits[index] == max(logits) > logits[-1]


def test_gate_holds_the_shared_decision_models(gate):
    for name in ("decision_model", "recall_model"):
        actual, expected = getattr(gate, name), getattr(load_decision_models(), name)
        assert (actual.weight.tolist(), actual.bias) == (pytest.approx([*expected.weights.values()]), expected.bias)
