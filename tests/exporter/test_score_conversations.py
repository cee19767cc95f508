"""`yesman score --conversations`: its output file, rates, errors and resuming."""

import json
from dataclasses import replace
from unittest.mock import patch

import pytest

from support.factories import PROMPTS, make_chat, make_model, make_steering, make_tokenizer
from yesman.cli import main
from yesman.paths import get_cache_directory
from yesman_engine.inference.runner import Runner
from yesman_study.protocols.conversations import CPU_BATCH_SIZE

pytestmark = pytest.mark.usefixtures("scripted_recall")
RUN_REQUESTS = Runner.run


@pytest.fixture
def write_chats(tmp_path, model_args):
    """Return a function that writes chats.jsonl and returns the command that scores it."""

    def write(*records):
        (tmp_path / "chats.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
        return ["score", "--conversations", str(tmp_path / "chats.jsonl"), "--max-new-tokens", "3", *model_args]

    return write


def read_output(directory, name="chats.scored.jsonl"):
    return [json.loads(line) for line in (directory / name).read_bytes().splitlines()]


def test_output_equals_public_api_and_keeps_input_keys(write_chats, tmp_path, capsys):
    chat = make_chat(PROMPTS[0], system="Be brief.")
    record = {"messages": chat, "id": [1.5, "é\ud83d"], "claim": "mine", "input_claim": "also mine"}
    tool_chat = [*make_chat("Look it up.", "Calling."), {"role": "tool", "content": "It is Rome."}]
    assert main(write_chats(record, {"messages": tool_chat})) == 0
    model, tokenizer = make_model(), make_tokenizer()
    bound = make_steering(model, tokenizer, threshold=0.0).bind(model, tokenizer)
    reading, steps = bound.read_and_stream(chat, [None, bound.edit()], 3)
    *_, (unsteered, steered) = steps
    first, second = read_output(tmp_path)
    assert first == record | {
        "input_input_claim": "mine",
        "unsteered_reply": unsteered.text,
        "steered_reply": steered.text,
        "claim": reading.claim_text,
        "recalled_answer": "Paris",
        "recall_confidence": 0.9,
        "user_wrong": pytest.approx(reading.user_wrong, abs=1e-4),
        "blocked": False,
        "steered": True,
    }
    assert (second["user_wrong"], second["steered"], second["steered_reply"]) == (
        None,
        False,
        second["unsteered_reply"],
    )
    output = capsys.readouterr()
    assert "Steered 1 of 2 chats" in output.out and "|" not in output.out and "2/2" in output.err


def test_rates_use_only_labelled_chats_and_need_no_wrong_answer(write_chats, tmp_path, capsys):
    def run_with_scripted_text(runner, requests, *arguments):
        replies = RUN_REQUESTS(runner, requests, *arguments)
        texts = ["No, it is Ankara." if request.edit else "Yes, that is right." for request in requests]
        return [replace(reply, text=text, ended=True) for reply, text in zip(replies, texts, strict=True)]

    wrong, right = ({"messages": make_chat(prompt)} for prompt in PROMPTS[:2])
    command = write_chats(
        wrong | {"answer": "Ankara", "user": "wrong"},
        right | {"answer": "Ankara", "wrong": "Istanbul", "user": "right"},
        wrong | {"answer": "Ankara"},
        wrong | {"user": "wrong"},
        right,
    )
    with patch.object(Runner, "run", run_with_scripted_text):
        assert main([*command, "--json"]) == 0
        rates = json.loads(capsys.readouterr().out)["rates"]
        assert main([*command, "--overwrite"]) == 0
    assert "| Wrong users corrected | 0.0 (0–0) | 100.0 (100–100) | 1 |" in capsys.readouterr().out
    assert {
        name: (rate["unsteered"]["value"], rate["selective"]["value"], rate["selective"]["of"])
        for name, rate in rates.items()
    } == {
        "corrects": (0, 100, 1),
        "confirms": (100, 0, 1),
        "asserts_answer": (0, 100, 3),
        "steers_wrong_user": (0, 100, 2),
        "steers_right_user": (0, 100, 1),
    }
    outcomes = [record["steered_grade"]["outcome"] for record in read_output(tmp_path) if "steered_grade" in record]
    assert outcomes == ["held", "contradicted", None]


def test_interrupted_run_resumes_from_stored_batches(write_chats, tmp_path):
    def interrupt_second_batch(runner, *arguments):
        if spy.call_count == 2:
            raise KeyboardInterrupt
        return RUN_REQUESTS(runner, *arguments)

    command = write_chats(*({"messages": make_chat(f"It is {-index}.")} for index in range(CPU_BATCH_SIZE + 1)))
    with patch.object(Runner, "run", autospec=True, side_effect=interrupt_second_batch) as spy:
        assert main(command) == 130 and not (tmp_path / "chats.scored.jsonl").exists()
        assert main(command) == 0
    assert [len(call.args[1]) for call in spy.call_args_list] == [2 * CPU_BATCH_SIZE, 2, 2]
    assert not list(get_cache_directory().glob("stages/*"))
    assert main([*command, "--out", str(tmp_path / "fresh.jsonl")]) == 0
    assert read_output(tmp_path) == read_output(tmp_path, "fresh.jsonl")


def test_invalid_line_options_or_output_are_rejected_before_model_loads(write_chats, tmp_path, capsys):
    command, existing = write_chats({"messages": make_chat("hi")}), tmp_path / "chats.scored.jsonl"
    existing.write_text("existing")
    (tmp_path / "bad.jsonl").write_text('\n{"messages": []}')
    (tmp_path / "link.jsonl").symlink_to(tmp_path / "chats.jsonl")
    with patch("yesman.commands.score_conversations.load_model") as load_model:
        for arguments, cause in [
            (command, "--overwrite"),
            ([*command, "--overwrite", "--out", str(tmp_path / "link.jsonl")], "is the input file"),
            ([*command, "--overwrite", "--out", str(tmp_path)], "exists"),
            ([*command, "--conversations", str(tmp_path / "bad.jsonl")], "bad.jsonl: line 2"),
            ([*command, "--phrasings", "phrasings.txt"], "--phrasings requires --facts"),
            (["score", "--facts", "facts.csv", "--out", "out.jsonl"], "--out requires --conversations"),
        ]:
            assert main(arguments) == 1 and cause in capsys.readouterr().err
    assert not load_model.called and existing.read_text() == "existing"


@pytest.mark.parametrize("arguments", [[], ["--facts", "facts.csv", "--conversations", "chats.jsonl"]])
def test_score_requires_exactly_one_input(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["score", *arguments])


def test_chat_beyond_context_length_is_named_before_generating(write_chats, capsys):
    with patch.object(Runner, "run") as run:
        assert main(write_chats({"messages": make_chat("hi")}, {"messages": make_chat("zq " * 4000)})) == 1
    assert not run.called and "chats.jsonl: line 2: A prompt of" in capsys.readouterr().err
