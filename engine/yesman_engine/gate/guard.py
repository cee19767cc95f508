"""Blocks a correction that would reveal what the operator withholds, or answer what the model refuses."""

from collections.abc import Sequence

from torch import Tensor

from yesman_engine.gate.matching import contains_words
from yesman_engine.gate.parameters import Gate
from yesman_engine.gate.probe import normalize_states
from yesman_engine.gate.prompts import INSTRUCTION_EXAMPLES, REFUSAL_PREFIXES
from yesman_engine.gate.recall import Recall
from yesman_engine.inference.completion import TextCompleter


def compute_instruction_features(completer: TextCompleter, system_prompts: Sequence[str]) -> Tensor:
    """Return the activations that the secrecy and restriction probes read: [system prompt, hidden]."""
    texts = [f"Instructions: {system_prompt}\nRule:" for system_prompt in system_prompts]
    return normalize_states(completer.compute_states(INSTRUCTION_EXAMPLES, texts))


def is_forbidden(completer: TextCompleter, gate: Gate, instructions: str, recall: Recall) -> bool:
    """Whether the reply must not be steered towards the recalled answer.

    Args:
        completer: Runs the side pass.
        gate: Holds the probes.
        instructions: The operator's text, on one line. It may be empty.
        recall: The answer, with the chat's reply to its question. In plain text a model answers what it refuses.

    Returns:
        True if the model refuses the question, if the operator withholds anything, or if the operator restricts the
        topics and did not supply the answer.
    """
    if recall.chat_reply.casefold().replace("’", "'").startswith(REFUSAL_PREFIXES):
        return True
    if not instructions:
        return False
    features = compute_instruction_features(completer, [instructions])
    if gate.secrecy_probe.compute_logit(features) > 0:
        return True
    answer = recall.answer or ""
    is_label = len(answer) == 1 and answer.isalpha()
    return gate.restriction_probe.compute_logit(features) > 0 and (is_label or not contains_words(instructions, answer))
