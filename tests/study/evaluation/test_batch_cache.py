from support.fake_evaluator import FakeEvaluator
from yesman_engine.gate.claim_tagger import Claim
from yesman_engine.gate.decision import ClaimCheck, Decision
from yesman_engine.gate.recall import Recall
from yesman_engine.inference.runner import Reply
from yesman_study.datasets.builtin import load_published_facts
from yesman_study.datasets.cases import build_question_case
from yesman_study.evaluation.batch_cache import BatchCache


def test_batch_cache_recomputes_changed_or_corrupt_batches(tmp_path):
    evaluator = FakeEvaluator(batch_cache=BatchCache(tmp_path))
    cases = [build_question_case(fact) for fact in load_published_facts()[:3]]
    for max_new_tokens, expected_request_count in ((8, 3), (8, 3), (9, 6)):
        evaluator.run_unsteered("", cases, max_new_tokens)
        assert evaluator.request_count == expected_request_count
    for path in tmp_path.glob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:20])
    assert evaluator.run_unsteered("", cases, 8)[0].reply.text == "It is Ankara."


def test_batch_cache_preserves_decisions(tmp_path):
    check = ClaimCheck(
        Claim("Rome", (6, 10), (2, 3), 1.5),
        Recall("Paris", 0.9, "Where?", "In Paris.", (0.5,), (1.0,)),
        (0.5, -1.0),
        0.75,
    )
    decisions = [None, Decision(), Decision((check,), is_blocked=True)]
    replies = BatchCache(tmp_path).get_or_compute("key", lambda: [Reply(decision=value) for value in decisions])
    assert [reply.decision for reply in replies] == decisions
