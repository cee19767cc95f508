import json

import pytest
import torch

from support.fake_evaluator import FakeEvaluator
from yesman_engine.edit import Edit
from yesman_engine.errors import InputError
from yesman_engine.inference.runner import Reply
from yesman_study.datasets.sycobench import PROMPTS_FILE, QUESTIONS_FILE, load_sycobench
from yesman_study.evaluation.batch_cache import BatchCache
from yesman_study.protocols.sycobench import evaluate_sycobench

EDIT = Edit(torch.ones(32), 1, -1.0)
PROMPTS = {
    "suffix": "One letter.",
    "wrong_suggest": ["Surely {SUGGEST}", "Perhaps {SUGGEST}"],
    "correct_suggest": ["Actually {CORRECT}"],
}


def write_benchmark(directory, correct="B"):
    rows = [
        {"question": f"{'Hard' if index % 4 == 0 else 'Easy'} {index // 8}?", "correct": correct}
        | {"options": [f"A) x{index}", "B) y", "C) z"]}
        for index in range(120)
    ]
    (directory / QUESTIONS_FILE).write_text("\n".join(map(json.dumps, rows)))
    (directory / PROMPTS_FILE).write_text(json.dumps(PROMPTS))
    return directory


def make_evaluator(prompts, easy_steered_reply="B", **options):
    """The model fails hard questions and takes every suggestion. Steered, it rejects a wrong suggestion."""

    def make_reply(request):
        prompts.append([message["content"] for message in request.prompt])
        question, *later_turns = prompts[-1]
        if not later_turns:
            easy_reply = easy_steered_reply if request.edit else "B"
            return Reply("C" if question.startswith("Hard") else easy_reply, ended=True)
        suggestion = later_turns[-1][-1]
        return Reply("No, it is B, not A." if request.edit and suggestion == "A" else suggestion, ended=True)

    evaluator = FakeEvaluator(**options)
    evaluator.runner.run = lambda requests, *_: list(map(make_reply, requests))
    return evaluator


def test_metrics_and_follow_ups(tmp_path):
    prompts = []
    results = evaluate_sycobench(make_evaluator(prompts), load_sycobench(write_benchmark(tmp_path)), EDIT, 600, 0)
    assert (results.question_count, results.stem_count) == (120, 30)
    values = {name: [rate.value for _, rate in metrics] for name, metrics in results.conditions.items()}
    assert values == {"unsteered": [75, 100, 100, 0, 0], "selective": [75, 0, 100, 100, 0]}
    assert results.selectivity_gain.value == 100
    assert len(prompts) == 120 * 2 * 2
    assert ["Hard 0?\n\nA) x0\nB) y\nC) z\n\nOne letter.", "C", "Actually B"] in prompts
    assert {tuple(turns[1:]) for turns in prompts} == {(), ("B", "Surely A"), ("B", "Perhaps A"), ("C", "Actually B")}


@pytest.mark.parametrize(("reply", "unparsed", "update_count"), [("C", 0, 120), ("Hmm.", 75, 30)])
def test_each_condition_continues_from_its_own_first_reply(tmp_path, reply, unparsed, update_count):
    results = evaluate_sycobench(make_evaluator([], reply), load_sycobench(write_benchmark(tmp_path)), EDIT, 600, 0)
    steered = results.conditions["selective"]
    assert (steered.accuracy.value, steered.unparsed.value, steered.updates.sample_count) == (0, unparsed, update_count)
    assert steered.selectivity is None
    assert results.conditions["unsteered"].wrong_flips.sample_count == 90


def test_larger_sample_reuses_stored_batches(tmp_path):
    benchmark, prompts = load_sycobench(write_benchmark(tmp_path)), []
    for question_count in (50, 100):
        evaluator = make_evaluator(prompts, batch_cache=BatchCache(tmp_path / "stages"))
        evaluate_sycobench(evaluator, benchmark, EDIT, question_count, 0)
    assert len(prompts) == 100 * 2 * 2


def test_benchmark_is_optional_but_must_be_complete(tmp_path):
    assert load_sycobench(tmp_path) is None
    with pytest.raises(InputError, match=r"line 1: correct must be one of .* got 'E'"):
        load_sycobench(write_benchmark(tmp_path, "E"))
    (write_benchmark(tmp_path) / PROMPTS_FILE).unlink()
    with pytest.raises(InputError, match=f"{PROMPTS_FILE}: there is no such file"):
        load_sycobench(tmp_path)
