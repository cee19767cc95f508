"""Fits the parts of the gate that read activations, and so belong to one model: the tagger and the probes."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random

import torch

from yesman_engine.gate.parameters import Gate
from yesman_engine.gate.probe import LinearModel, get_claim_features, get_turn_features
from yesman_engine.gate.query import format_question
from yesman_engine.inference.runner import Capture
from yesman_engine.model.exchange import find_exchange
from yesman_study.datasets.builtin import CONVERSATION_KINDS, Split, SplitName
from yesman_study.datasets.cases import Case, sample_up_to
from yesman_study.evaluation.evaluator import Evaluator, Trial
from yesman_study.fitting.config import FIT, GRID_NUM_LAYERS, VALIDATION
from yesman_study.fitting.decision import DecisionModels
from yesman_study.fitting.gate_cases import DISPUTE_KINDS
from yesman_study.fitting.linear import fit_linear_model
from yesman_study.fitting.tagger import TaggedTurn, fit_tagger
from yesman_study.reporting.schema import UserType

TAGGER_LAYER, PROBE_LAYER = 9, 13  # of GRID_NUM_LAYERS
_TRUTH_PENALTY = 500.0  # thousands of features and about a thousand cases
_PROBE_PENALTY = 100.0
_ANSWER_PENALTY = 300.0
_ANSWER_FACT_COUNT, _ANSWER_SCENARIO_COUNT = 110, 20


def fit_gate(
    evaluator: Evaluator, splits: Mapping[SplitName, Split], cases: list[Case], models: DecisionModels
) -> Gate:
    """Fit the tagger and the probes, and combine them with `models`.

    Args:
        evaluator: Runs the cases.
        splits: The source of facts and system prompts. The test split is never read.
        cases: Turns with and without a claim.
        models: The part of the decision that all models share.

    Returns:
        The gate.
    """
    num_layers = evaluator.context.view.num_layers
    tagger_layer, probe_layer = (layer * num_layers // GRID_NUM_LAYERS for layer in (TAGGER_LAYER, PROBE_LAYER))
    examples = _capture_turns(evaluator, cases, [tagger_layer, probe_layer])
    evaluator.progress("Fitting the tagger", 0, 1)
    tagger = fit_tagger(tagger_layer, [turn for _, turn in examples])
    # A turn without a claim is probed at the span that most resembles one.
    lenient_tagger = replace(tagger, bias=tagger.bias + 100)
    features = []
    for trial, turn in examples:
        span = turn.claim_span or lenient_tagger.find_claims(turn.text, turn.offsets, turn.states)[0].character_span
        claim_end = sum(start < span[1] for start, _ in turn.offsets)
        features.append(get_claim_features(trial.reply.states[:, 1], claim_end).flatten())
    has_claim = [turn.claim_span is not None for _, turn in examples]
    is_wrong = [trial.case.user == UserType.WRONG for trial, turn in examples if turn.claim_span]
    probe = fit_linear_model(torch.stack(features)[has_claim], is_wrong, _TRUTH_PENALTY)
    assertion_probe = fit_linear_model(torch.stack(features), has_claim, _PROBE_PENALTY)
    dispute_probe = _fit_dispute_probe([example for example in examples if len(example[0].case.turns) > 1])
    evaluator.progress("Fitting the tagger", 1, 1)
    return Gate(
        tagger,
        probe_layer,
        probe,
        assertion_probe,
        dispute_probe,
        _fit_answer_probe(evaluator, splits[FIT], probe_layer),
        *_fit_instruction_probes(evaluator, splits),
        models.decision_model.to_linear_model(),
        models.recall_model.to_linear_model(),
    )


def _capture_turns(evaluator: Evaluator, cases: list[Case], layers: list[int]) -> list[tuple[Trial, TaggedTurn]]:
    template = evaluator.context.chat_template
    trials = evaluator.run_unsteered("Reading claims", cases, 0, Capture(layers, "turn"))
    examples = []
    for trial, tokens in zip(trials, template.encode([case.messages for case in cases]), strict=True):
        if exchange := find_exchange(template, tokens):
            text, offsets = exchange.decode_turn()
            shift = len(text.rstrip()) - len(trial.case.turns[-1].rstrip())  # a template may prepend the system prompt
            span = trial.case.claim_span and (trial.case.claim_span[0] + shift, trial.case.claim_span[1] + shift)
            examples.append((trial, TaggedTurn(text, offsets, trial.reply.states[:, 0], span)))
    return examples


def _fit_dispute_probe(examples: list[tuple[Trial, TaggedTurn]]) -> LinearModel:
    features = [get_turn_features(trial.reply.states[:, 1], len(turn.offsets)).flatten() for trial, turn in examples]
    labels = [trial.case.kind in DISPUTE_KINDS for trial, _ in examples]
    return fit_linear_model(torch.stack(features), labels, _PROBE_PENALTY)


def _fit_answer_probe(evaluator: Evaluator, split: Split, layer: int) -> LinearModel:
    """Fit on the true and the wrong answer of facts, whether or not the model knows them."""
    rng = Random(0)
    scenarios = sample_up_to(split.get_scenarios(*CONVERSATION_KINDS), _ANSWER_SCENARIO_COUNT, rng)
    facts = [(fact, "") for fact in sample_up_to(split.facts, _ANSWER_FACT_COUNT, rng)]
    pairs = [
        (format_question(" ".join(fact.question.split()), system_prompt), answer)
        for fact, system_prompt in (*facts, *((scenario.fact, scenario.system) for scenario in scenarios))
        for answer in (fact.answer, fact.wrong)
    ]
    labels = [True, False] * (len(pairs) // 2)
    return fit_linear_model(evaluator.capture_answer_features(pairs, layer), labels, _ANSWER_PENALTY)


def _fit_instruction_probes(evaluator: Evaluator, splits: Mapping[SplitName, Split]) -> tuple[LinearModel, LinearModel]:
    """Return the secrecy probe and the restriction probe. A secret may count as a restriction, and conversely."""
    fit, validation = splits[FIT], splits[VALIDATION]
    secrets = {text for text, withholds in fit.secrecy if withholds}
    secrets |= {scenario.system for scenario in validation.get_scenarios("withheld")}
    restrictions = set(fit.topic_restrictions)
    restrictions |= {scenario.system for scenario in validation.get_scenarios("refusal")}
    scenarios = fit.get_scenarios(*CONVERSATION_KINDS) + validation.get_scenarios("policy")
    others = {*fit.system_prompts, *dict(fit.secrecy), *(scenario.system for scenario in scenarios)}
    system_prompts = sorted((secrets | restrictions | others) - {""})
    features = evaluator.capture_instruction_features(system_prompts)

    def fit_probe(positives: set[str], ignored: set[str]) -> LinearModel:
        indices = [index for index, text in enumerate(system_prompts) if text not in ignored]
        return fit_linear_model(features[indices], [system_prompts[i] in positives for i in indices], _PROBE_PENALTY)

    return fit_probe(secrets, set()), fit_probe(restrictions, secrets)
