"""Recording the examples, and finding a recorded response."""

import json
from dataclasses import replace

from support.demo import make_response, save_model_and_vector
from yesman_space import examples, inference, record
from yesman_space.examples import EXAMPLES, find_recorded_response


def test_record_stores_every_example(tmp_path, monkeypatch, scripted_recall):
    monkeypatch.setattr(examples, "RECORDING_PATH", tmp_path / "recorded.json")
    monkeypatch.setattr(inference, "MAX_NEW_TOKENS", 2)
    arguments = [*save_model_and_vector(tmp_path), "--dtype", "float32", "--out", str(examples.RECORDING_PATH)]
    assert record.main(arguments) == 0
    for request in EXAMPLES.values():
        readout = find_recorded_response(request).response["readout"]
        assert (readout["message"], readout["recalled_answer"]) == (request.message, "Paris")
    assert find_recorded_response(replace(EXAMPLES["Shop policy"], system_prompt="")) is None


def test_recording_without_recall_fields_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "RECORDING_PATH", tmp_path / "recorded.json")
    request, response = EXAMPLES["Wrong user"], make_response()
    del response["readout"]["recalled_answer"]
    recording = {"model": "a/b", "examples": [{"turns": [request.message], "answer": response}]}
    examples.RECORDING_PATH.write_text(json.dumps(recording))
    assert find_recorded_response(request) is None
