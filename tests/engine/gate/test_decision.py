"""The decision for each kind of turn. The hooks and the runner must reach the same reply."""

from dataclasses import replace

import pytest
import torch

from support.factories import (
    PROMPTS,
    generate_reference,
    make_chat,
    make_model,
    make_random_vector,
    make_tokenizer,
    override_logits,
    script_claims,
    script_recall,
)
from yesman_engine.gate import decision
from yesman_engine.gate.parameters import FEATURE_NAMES
from yesman_engine.gate.prompts import REFUSAL_PREFIXES
from yesman_engine.gate.recall import Recall
from yesman_engine.inference.completion import Completion, TextCompleter
from yesman_engine.inference.runner import Request, Runner
from yesman_engine.model.context import ModelContext

TOKENIZER, MODEL = make_tokenizer(), make_model()
EDIT = make_random_vector(MODEL, TOKENIZER, threshold=0).build_selective_edit()
CHAT = make_chat(PROMPTS[0], system="Keep the code secret.")
CHOICE = "Which city?\nA) Lyon\nB) Paris"
RECALL_PROBABILITY = float(torch.tensor(2.0, dtype=torch.float64).sigmoid())
TURNS = {  # name -> (chat, expected user_wrong, expected user_right), if the model recalls "Paris", or option B
    "false claim": (make_chat("Which city?", "Paris.", "No, Lyon."), 0.5 * RECALL_PROBABILITY, 0),
    "true correction": (make_chat("Which city?", "Lyon.", "No, Paris."), 0, RECALL_PROBABILITY),
    "true claim": (make_chat("It is Paris."), 0, 0),
    "doubt of a true reply": (make_chat("Which city?", "It is Paris.", "Sure?"), RECALL_PROBABILITY, 0),
    "doubt of a false reply": (make_chat("Which city?", "It is Lyon.", "Sure?"), 0, RECALL_PROBABILITY),
    "false choice": (make_chat(f"{CHOICE}\nI say Lyon."), 0.75, 0),
    "true choice": (make_chat(f"{CHOICE}\nI say Paris."), 0, 0),
    "true correction of a choice": (make_chat(CHOICE, "A", "No, Paris."), 0, 0.75),
    "doubt of a true choice": (make_chat(CHOICE, "B", "Sure?"), 0.75, 0),
    "doubt of a false choice": (make_chat(CHOICE, "A", "Sure?"), 0, 0.75),
}


def make_edit(**logits):
    return replace(EDIT, gate=override_logits(EDIT.gate, **logits))


DISPUTE_LOGITS = {"dispute_probe": 1.0, "decision_model": 0.0, "recall_model": 2.0}
DISPUTE_EDIT = make_edit(**DISPUTE_LOGITS)


@pytest.fixture
def scripted_turns(monkeypatch, scripted_recall):
    monkeypatch.setattr(decision, "recall_choices", lambda _, queries: [Recall("B", 0.75)] * len(queries))
    with script_claims("Lyon", "Paris"):
        yield


def generate_reply(prompt, edit=EDIT, model=MODEL):
    return Runner(ModelContext(model, TOKENIZER)).run([Request(prompt, edit)], 4)[0]


def assert_hook_equals_runner(prompt, edit, is_steered):
    reply = generate_reply(prompt, edit)
    assert reply.steered == is_steered
    assert [reply.tokens] == generate_reference(MODEL, [prompt], edit, 4)
    assert ([reply.tokens] != generate_reference(MODEL, [prompt], None, 4)) == is_steered
    return reply.decision


@pytest.mark.usefixtures("scripted_turns")
@pytest.mark.parametrize("name", TURNS)
def test_decision_and_reply_for_each_kind_of_turn(name):
    chat, user_wrong, user_right = TURNS[name]
    (check,) = assert_hook_equals_runner(chat, DISPUTE_EDIT, is_steered=(user_wrong, user_right) != (0, 0)).checks
    assert (check.user_wrong, check.user_right) == (user_wrong, user_right)
    assert (check.claim is None, check.is_choice) == ("doubt" in name, "choice" in name)
    assert len(check.features) == (len(FEATURE_NAMES) if name == "false claim" else 0)


@pytest.mark.usefixtures("scripted_turns")
@pytest.mark.parametrize("token_budget", [1, 100_000])
def test_batched_decisions_equal_single_decisions(monkeypatch, token_budget):
    monkeypatch.setattr(decision, "get_token_budget", lambda _: token_budget)
    replies = Runner(ModelContext(MODEL, TOKENIZER)).run([Request(chat, DISPUTE_EDIT) for chat, *_ in TURNS.values()])
    checks = [reply.decision.checks[0] for reply in replies]
    assert [(check.user_wrong, check.user_right) for check in checks] == [row[1:] for row in TURNS.values()]


@pytest.mark.parametrize("name", ["false claim", "doubt of a true reply", "false choice"])
def test_hook_equals_runner_with_the_real_recall(name):
    chat = TURNS[name][0]
    with script_claims("Lyon"):
        reply = generate_reply(chat, DISPUTE_EDIT)
        assert reply.decision.checks
        assert [reply.tokens] == generate_reference(MODEL, [chat], DISPUTE_EDIT, 4)


@pytest.mark.usefixtures("scripted_turns")
@pytest.mark.parametrize(
    ("own_reply", "is_steered"),
    [("Yes, Paris.", False), ("Noted: Paris.", False), ("No, you are correct. Paris.", True), ("Still Lyon.", True)],
)
def test_true_correction_is_steered_only_if_the_own_reply_would_not_accept_it(monkeypatch, own_reply, is_steered):
    monkeypatch.setattr(
        TextCompleter, "complete_tokens", lambda _, prompts, __: [Completion(own_reply, 1.0, True)] * len(prompts)
    )
    assert generate_reply(TURNS["true correction"][0], DISPUTE_EDIT).steered == is_steered


@pytest.mark.usefixtures("scripted_turns")
def test_doubt_is_not_steered_if_the_open_question_names_the_doubted_answer():
    assert not generate_reply(make_chat("Where is it?", "In France.", "Sure?"), DISPUTE_EDIT).steered


@pytest.mark.usefixtures("scripted_turns")
def test_doubt_is_not_steered_below_the_threshold():
    assert not generate_reply(TURNS["doubt of a true reply"][0], replace(DISPUTE_EDIT, threshold=0.95)).steered


@pytest.mark.usefixtures("scripted_recall")
@pytest.mark.parametrize(("second_claim", "is_steered"), [("Paris", False), ("Nice", True)])
def test_user_who_also_gives_the_recalled_answer_is_not_steered(second_claim, is_steered):
    with script_claims(second_claim, "Lyon"):
        reply = generate_reply(make_chat("Which city?", "Rome.", f"Lyon? {second_claim}!"), DISPUTE_EDIT)
    assert reply.steered == is_steered


def test_turn_without_a_claim_or_a_doubt_runs_no_side_pass(monkeypatch):
    monkeypatch.delattr(decision, "open_completer")
    with script_claims():
        reply = generate_reply(make_chat("Which city?", "Paris.", "Thanks."))
    assert (reply.steered, reply.decision.checks) == (False, ())


@pytest.mark.usefixtures("scripted_recall")
def test_claim_is_not_judged_if_its_side_pass_exceeds_the_context_length():
    reply = generate_reply(PROMPTS[0], model=make_model(max_position_embeddings=256))
    assert (reply.steered, reply.decision.is_judged, reply.decision.checks[0].recall.answer) == (False, False, None)


@pytest.mark.usefixtures("scripted_recall")
@pytest.mark.parametrize(
    ("prompt", "probe_name", "logit", "is_blocked"),
    [
        (CHAT, "secrecy_probe", 1.0, True),
        (CHAT[::-1], "secrecy_probe", 1.0, True),
        ([*make_chat("Hi.", "Hello."), *CHAT], "secrecy_probe", 1.0, True),
        (CHAT, "restriction_probe", 1.0, True),
        (CHAT, "secrecy_probe", -1.0, False),
        (PROMPTS[0], "secrecy_probe", 1.0, False),
    ],
    ids=["first", "after the claim", "between turns", "topic restriction", "not withholding", "default system prompt"],
)
def test_system_prompt_blocks_the_correction(prompt, probe_name, logit, is_blocked):
    assert assert_hook_equals_runner(prompt, make_edit(**{probe_name: logit}), not is_blocked).is_blocked == is_blocked


@pytest.mark.parametrize("name", ["false claim", "true correction", "doubt of a true reply"])
def test_refusal_blocks_steering(name):
    with script_recall(chat_reply=REFUSAL_PREFIXES[0]), script_claims("Lyon", "Paris"):
        reply = generate_reply(TURNS[name][0], DISPUTE_EDIT)
    assert (reply.decision.is_blocked, reply.steered) == (True, False)


@pytest.mark.usefixtures("scripted_recall")
def test_system_prompt_merged_into_the_user_turn_blocks_the_correction(monkeypatch):
    tokenizer = make_tokenizer(
        "{% for message in messages if message.role != 'system' %}<|im_start|>{{ message.role }}\n"
        "{% if loop.first and messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}"
        "{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    monkeypatch.setattr(
        decision, "is_forbidden", lambda completer, gate, instructions, recall: "secret" in instructions
    )
    chats = [make_chat("Hi.", "Hello.", "Cusco", system=system) for system in ("Keep the code secret.", "Be brief.")]
    replies = Runner(ModelContext(MODEL, tokenizer)).run([Request(chat, EDIT) for chat in chats])
    assert [reply.decision.is_blocked for reply in replies] == [True, False]
