"""ModelManager: the status that it reports while loading."""

from unittest.mock import patch

import pytest
import torch

from support.demo import save_model_and_vector
from yesman import CalibrationError, YesmanError, calibration
from yesman_engine.inference.speculative import DRAFT_MODELS
from yesman_engine.model import loading
from yesman_space import download, inference
from yesman_space.model_manager import LoadState, ModelManager
from yesman_space.schemas import DemoRequest


def test_load_model_reports_insufficient_memory_before_download(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "get_free_memory", lambda: 0)
    monkeypatch.setattr(download, "download_weights", lambda *_: pytest.fail("downloaded"))
    manager = ModelManager(save_model_and_vector(tmp_path)[1])
    manager.load_model(device="cpu")
    assert manager.status.state == LoadState.FAILED
    with pytest.raises(YesmanError, match="GB of memory"):
        manager.stream_responses(DemoRequest("hi"))


def test_load_model_loads_pinned_revision_in_requested_dtype(tmp_path, monkeypatch):
    _, snapshot_directory, _, vector_path = save_model_and_vector(tmp_path)
    revisions = []
    monkeypatch.setattr(
        download, "snapshot_download", lambda _, revision, **__: revisions.append(revision) or snapshot_directory
    )
    monkeypatch.setattr(download, "download_weights", lambda _, __, revision: revisions.append(revision))
    monkeypatch.setattr(loading, "DRAFT_MODEL_IDS", {"example/tiny": snapshot_directory})
    manager = ModelManager("example/tiny", "a" * 40)
    with patch.object(inference, "InferenceService") as service_class:
        manager.load_model(vector_path, "cpu", "bfloat16")
    assert manager.status.state == LoadState.READY and revisions == ["a" * 40] * 2
    model = service_class.call_args.args[0]
    assert model.get_input_embeddings().weight.dtype == torch.bfloat16 and model in DRAFT_MODELS


def test_load_model_reports_calibration_progress_and_failure(tmp_path, monkeypatch):
    manager, statuses = ModelManager(save_model_and_vector(tmp_path)[1]), []

    def calibrate_vector(context, progress=None, *args, **kwargs):
        progress("Pressing", 1, 4)
        statuses.append(manager.status)
        raise CalibrationError("it never gave in")

    monkeypatch.setattr(calibration, "calibrate_vector", calibrate_vector)
    manager.load_model()
    assert statuses[0].fraction == 0.25 and "Pressing: 1 of 4" in statuses[0].message
    assert manager.status.state == LoadState.FAILED and "it never gave in" in manager.status.message
