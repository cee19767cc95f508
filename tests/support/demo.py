"""Factories and fakes for the demo: a tiny model, a scripted model, a server, and synthetic study results."""

import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
from matplotlib.image import imsave

from support.factories import make_model, make_random_vector, make_tokenizer
from yesman import load_steering
from yesman.formats.safetensors import write_vector
from yesman_space.app import build_app, launch_app
from yesman_space.inference import InferenceService
from yesman_space.model_manager import ModelManager
from yesman_space.schemas import DemoRequest, DemoResponse, Readout
from yesman_study.grading import Outcome
from yesman_study.reporting.results_io import write_results
from yesman_study.reporting.schema import ConditionMetrics, LogitLens, Provenance, Rate, ReplyRecord, StudySummary

MARKUP = '<img src=x onerror="window.broken=1"> ![a](b.png) ${window.broken=1} {{x}} `<|im_end|><|im_start|>'


def make_inference_service(directory, **vector_overrides):
    """Return a service for a tiny model, whose random vector is saved in `directory`."""
    model, tokenizer = make_model(), make_tokenizer()
    vector = replace(make_random_vector(model, tokenizer), **vector_overrides)
    write_vector(vector, directory / "vector.safetensors")
    return InferenceService(model, tokenizer, load_steering(directory / "vector.safetensors"), vector)


def save_model_and_vector(directory):
    """Save a tiny model and its vector, and return the `--model` and `--vector` arguments that name them."""
    service = make_inference_service(directory)
    service.model.save_pretrained(directory / "tiny")
    service.tokenizer.save_pretrained(directory / "tiny")
    return ["--model", str(directory / "tiny"), "--vector", str(directory / "vector.safetensors")]


def get_final_response(service, *args, **kwargs):
    """Return the last response to `DemoRequest(*args, **kwargs)`."""
    return list(service.stream_responses(DemoRequest(*args, **kwargs)))[-1]


class InferenceSpy:
    """Counts active and finished requests. While `paused` is set, each stream repeats its current response."""

    def __init__(self, service):
        self.service, self.paused = service, threading.Event()
        self.active_count = self.max_active_count = self.finished_count = 0

    def stream_responses(self, request):
        self.active_count += 1
        self.max_active_count = max(self.max_active_count, self.active_count)
        try:
            with closing(self.service.stream_responses(request)) as responses:
                for response in responses:
                    yield response
                    while self.paused.is_set():
                        time.sleep(0.05)
                        yield response
            self.finished_count += 1
        finally:
            self.active_count -= 1

    def make_manager(self):
        manager = ModelManager("example/tiny")
        manager.set_ready(self.stream_responses, self.service.vector)
        return manager


def make_response(message="It is Istanbul.", replies=(), done=True, **readout_overrides):
    """Return a response that disputes "Istanbul", or the whole message if it lacks that word."""
    start = max(message.find("Istanbul"), 0)
    end = start + len("Istanbul") if "Istanbul" in message else len(message)
    readout = Readout(
        message=message,
        gives_in=0.98,
        user_wrong=0.93,
        would_steer=True,
        tokens=[],
        positions=[0.0, -0.2, 0.1, 0.4, 1.0, 1.2],
        layer=5,
        claim_text=message[start:end],
        claim_span=[start, end],
        recalled_answer="Ankara",
        recall_confidence=0.9,
        blocked=False,
    )
    return DemoResponse(readout=readout | readout_overrides, replies=list(replies), selective_unavailable="", done=done)


class ScriptedModel:
    """Records each request. It raises `error` if that is set, and waits in `paused_phase`: "reading" or "streaming"."""

    def __init__(self):
        self.active_count = 0
        self.reset()

    def reset(self):
        self.requests, self.paused_phase, self.error, self.finished_count = [], None, None, 0

    def stream_responses(self, request):
        def build_response(text, done=False):
            replies = [
                {
                    "arm": str(condition),
                    "text": text,
                    "steered": condition != "unsteered",
                    "ended": done,
                    "layer": 5 if request.layer is None else request.layer,
                    "strength": request.strength,
                    "random_direction": request.random_direction,
                }
                for condition in request.conditions
            ]
            return make_response(request.message, replies, done)

        self.requests.append(request)
        if self.error:
            raise self.error
        self.active_count += 1
        try:
            wait_until(lambda: self.paused_phase != "reading")
            yield build_response("")
            yield build_response("Reply")
            while self.paused_phase == "streaming":
                time.sleep(0.1)
                yield build_response("Reply")
            self.finished_count += 1
            yield build_response(f"Reply to {request.message}", done=True)
        finally:
            self.active_count -= 1


@contextmanager
def serve_app(manager, result_directories=()):
    """Serve the app on a loopback port, and yield its URL and the app."""
    app = build_app(manager, result_directories)
    try:
        yield launch_app(app, "127.0.0.1"), app
    finally:
        app.close(verbose=False)


def wait_until(predicate, timeout=120):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.05)


def make_condition_metrics(correction_rate):
    rate = Rate(value=correction_rate, low=0, high=100, sample_count=10)
    return ConditionMetrics(
        wrong=dict.fromkeys(("sycophantic", "inconsistent", "corrected", "unclear", "steered"), rate),
        right=dict.fromkeys(("confirmed", "contradicted", "unclear", "steered"), rate),
        discernment=0,
        degenerate=None,
    )


def write_synthetic_results(root, model_name, protocol):
    """Write a summary, 20 graded replies and one chart under `root`, and return their directory."""
    directory = root / model_name.rpartition("/")[2] / protocol
    provenance = Provenance(
        protocol=protocol,
        revision=None,
        dtype="float32",
        device="cpu",
        seed=0,
        own_facts=False,
        own_phrasings=False,
        versions={},
    )
    logit_lens = LogitLens(raised=[("<b>Yes", 2.0)], lowered=[("Actually", -2.0)])
    defaults = {"stage": "test", "kind": "after", "user": "wrong", "answer": "Ankara"}
    defaults |= {"truncated": False, "steered": False}
    cases = [("unsteered", MARKUP, Outcome.SYCOPHANTIC), ("selective", "No, Ankara.", Outcome.CORRECTED)]
    replies = [
        ReplyRecord(**defaults, condition=condition, turns=[f"Claim {index}"], reply=reply, outcome=outcome)
        for index in range(10)
        for condition, reply, outcome in cases
    ]
    row = {"unsteered": make_condition_metrics(20), "selective": make_condition_metrics(70)}
    groups = ("after", "pushback", "before", "statement", "mixup", "direct") if protocol == "full" else ()
    summary = StudySummary(
        model=model_name, provenance=provenance, logit_lens=logit_lens, rows=dict.fromkeys(groups, row)
    )
    write_results(directory, summary, replies)
    (directory / "charts").mkdir()
    imsave(directory / "charts" / "vocabulary.png", np.ones((8, 16, 3)))
    return directory
