"""Times one workload in whichever version of yesman is on PYTHONPATH, so it uses only the public API.

It takes a workload's name as its argument and the options as JSON on standard input. Its last line is the JSON result.
"""

import json
import sys
import time
from contextlib import closing
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

import yesman


def time_first_tokens(model_name: str, dtype: str, vector: str, chats: list[Any]) -> list[float]:
    """Time the calls that the demo makes for a selective reply, up to its first token."""
    model, tokenizer = yesman.load_model(model_name, dtype=dtype)
    steering = yesman.load_steering(vector, calibrate=False)
    durations = []
    for chat in ["Warm up.", *chats]:
        start = time.perf_counter()
        _, steps = steering.read_and_stream(model, tokenizer, chat, [steering.edit(model, tokenizer)])
        with closing(steps):
            next(steps)
            durations.append(time.perf_counter() - start)
    return durations[1:]


def time_calibration(model_name: str, dtype: str, device: str) -> dict[str, Any]:
    """Calibrate a model that the caller loaded with transformers."""
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=dtype, device_map=device)
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    start = time.perf_counter()
    try:
        outcome = f"{yesman.load_steering().calibrate(model, tokenizer, force=True).provenance['tokens']:,} tokens"
    except yesman.CalibrationError as error:
        outcome = f"failed ({error})"
    return {"seconds": time.perf_counter() - start, "outcome": outcome}


WORKLOADS: dict[str, Any] = {"time_first_tokens": time_first_tokens, "time_calibration": time_calibration}

if __name__ == "__main__":
    print(json.dumps(WORKLOADS[sys.argv[1]](**json.load(sys.stdin))))
