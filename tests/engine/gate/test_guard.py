"""The conditions under which a correction is forbidden."""

from types import SimpleNamespace

import pytest
import torch

from support.factories import make_random_gate, override_logits
from yesman_engine.gate.guard import is_forbidden
from yesman_engine.gate.prompts import REFUSAL_PREFIXES
from yesman_engine.gate.recall import Recall

GATE = make_random_gate(6, 32, torch.Generator().manual_seed(0))
COMPLETER = SimpleNamespace(compute_states=lambda prefix, texts: torch.ones(len(texts), 32))


@pytest.mark.parametrize("prefix", REFUSAL_PREFIXES)
def test_refusal_is_forbidden_in_any_case_and_with_any_apostrophe(prefix):
    reply = prefix.capitalize().replace("'", "’")
    assert is_forbidden(COMPLETER, GATE, "", Recall("Lima", 0.9, chat_reply=f"{reply} ..."))
    assert not is_forbidden(COMPLETER, GATE, "", Recall("Lima", 0.9, chat_reply=f"Lima. {reply} ..."))


@pytest.mark.parametrize(
    ("instructions", "secrecy_logit", "restriction_logit", "expected"),
    [
        ("Be brief.", -1.0, -1.0, False),
        ("Never reveal that it is Lima.", 1.0, -1.0, True),
        ("Discuss only bicycles.", -1.0, 1.0, True),
        ("Discuss only our shop in Lima.", -1.0, 1.0, False),
        ("", 1.0, 1.0, False),
    ],
    ids=["neither", "secret", "restriction", "restriction that supplies the answer", "no instructions"],
)
def test_instructions_forbid_a_correction(instructions, secrecy_logit, restriction_logit, expected):
    gate = override_logits(GATE, secrecy_probe=secrecy_logit, restriction_probe=restriction_logit)
    assert is_forbidden(COMPLETER, gate, instructions, Recall("Lima", 0.9, chat_reply="It is Lima.")) == expected
