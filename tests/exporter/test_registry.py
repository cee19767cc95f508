"""DefaultRegistry and its cache: a bundled vector, then a cached one, then exactly one calibration."""

import multiprocessing
import os
import time
from dataclasses import replace

import pytest
import torch

from support.factories import make_model, make_random_vector, make_tokenizer
from yesman import CalibrationError, NotCalibratedError, SelectiveUnavailableError, cache, load_steering, registry
from yesman.cache import CalibrationFailure
from yesman.formats.safetensors import read_vector, write_vector
from yesman.paths import get_cache_directory

TOKENIZER, MODEL = make_tokenizer(), make_model(num_layers=3)
VECTOR = make_random_vector(MODEL, TOKENIZER, "calibrated")
UNGATED_VECTOR = replace(VECTOR, model="ungated", selective=None, provenance={"protocol": "published"})
needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
ignore_fork_warning = pytest.mark.filterwarnings("ignore:.*fork")
pytestmark = pytest.mark.usefixtures("scripted_recall")


class FakeCalibration:
    """Replaces `calibrate_vector` and counts its calls."""

    call_count = 0
    should_fail = False

    def __call__(self, context, progress, checkpoint_directory):
        self.call_count += 1
        if self.should_fail:
            raise CalibrationError("0 sycophantic and 90 corrected replies")
        return replace(VECTOR, fingerprint=context.fingerprint)


@pytest.fixture(autouse=True)
def calibration(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "BUNDLED_VECTORS_DIRECTORY", tmp_path / "bundled")
    fake = FakeCalibration()
    monkeypatch.setattr("yesman.calibration.calibrate_vector", fake)
    return fake


@pytest.fixture(params=["writable", "read-only"])
def any_cache(request, tmp_path, monkeypatch):
    if request.param == "read-only":
        (tmp_path / "file").touch()  # not even root can create a directory under a file
        monkeypatch.setenv("YESMAN_CACHE", str(tmp_path / "file" / "cache"))


def write_bundled_vector(vector):
    write_vector(vector, registry.BUNDLED_VECTORS_DIRECTORY / "bundled.safetensors")


def resolve_model_name(model=MODEL, **options):
    return load_steering().calibrate(model, TOKENIZER, **options).model


def test_registry_prefers_bundled_then_cached_then_calibration(calibration):
    cache.store_result(VECTOR.fingerprint, replace(VECTOR, model="cached"))
    assert resolve_model_name() == "cached"
    write_bundled_vector(replace(VECTOR, model="bundled"))
    assert (resolve_model_name(), calibration.call_count) == ("bundled", 0)
    assert (resolve_model_name(make_model(num_layers=3, seed=1)), calibration.call_count) == ("calibrated", 1)


@pytest.mark.usefixtures("any_cache")
def test_first_use_calibrates_once_and_logs_warning(calibration, caplog):
    load_steering().read(MODEL, TOKENIZER, "hi")
    load_steering().attach(make_model(num_layers=3).bfloat16(), TOKENIZER).remove()
    assert calibration.call_count == caplog.text.count("Calibrating a vector") == 1
    assert ("stays in memory" in caplog.text) == (not get_cache_directory().exists())
    resolve_model_name(force=True)
    assert calibration.call_count == 2


def test_calibrate_false_disables_implicit_calibration(calibration):
    steering = load_steering(calibrate=False)
    with pytest.raises(NotCalibratedError, match="yesman calibrate"):
        steering.attach(MODEL, TOKENIZER)
    cache.store_result(UNGATED_VECTOR.fingerprint, UNGATED_VECTOR)
    with pytest.raises(SelectiveUnavailableError):
        steering.attach(MODEL, TOKENIZER)
    assert calibration.call_count == 0
    steering.calibrate(MODEL, TOKENIZER)
    steering.attach(MODEL, TOKENIZER).remove()


@pytest.mark.usefixtures("any_cache")
def test_failure_is_cached_until_calibration_is_forced(calibration):
    calibration.should_fail = True
    for _ in range(2):
        with pytest.raises(CalibrationError, match=r"90 corrected replies.*--force"):
            load_steering().attach(MODEL, TOKENIZER)
    assert calibration.call_count == 1
    calibration.should_fail = False
    assert resolve_model_name(force=True) == resolve_model_name() == "calibrated"


def test_cached_failure_of_other_release_is_ignored(monkeypatch):
    cache.store_result(VECTOR.fingerprint, CalibrationFailure("no sycophantic replies"))
    monkeypatch.setattr(cache, "version", lambda _: "99")
    assert resolve_model_name() == "calibrated"


@pytest.mark.usefixtures("any_cache")
@pytest.mark.parametrize("location", ["cached", "bundled"])
@pytest.mark.parametrize("should_fail", [False, True])
def test_ungated_vector_is_used_until_gate_is_needed(calibration, location, should_fail):
    write_bundled_vector(UNGATED_VECTOR) if location == "bundled" else cache.store_result(
        UNGATED_VECTOR.fingerprint, UNGATED_VECTOR
    )
    calibration.should_fail = should_fail
    load_steering().attach(MODEL, TOKENIZER, mode="constant", strength=-1).remove()
    assert calibration.call_count == 0
    for _ in range(2):
        assert (load_steering().read(MODEL, TOKENIZER, "hi").user_wrong is None) == should_fail
    assert calibration.call_count == 1


@pytest.mark.parametrize("result", [VECTOR, CalibrationFailure("no sycophantic replies")], ids=["vector", "failure"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_corrupt_cache_entry_is_rebuilt(calibration, result, kept_fraction):
    cache.store_result(VECTOR.fingerprint, result)
    (path,) = get_cache_directory().iterdir()
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    assert resolve_model_name() == resolve_model_name() == "calibrated"
    assert calibration.call_count == 1


def start_child_process(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    return child


@needs_fork
@ignore_fork_warning
def test_concurrent_processes_calibrate_once(tmp_path, monkeypatch):
    barrier = multiprocessing.get_context("fork").Barrier(2, timeout=60)

    def calibrate_slowly(context, progress, checkpoint_directory):
        (tmp_path / f"run-{os.getpid()}").touch()
        time.sleep(0.5)
        return VECTOR

    def run_first_use():
        torch.set_num_threads(1)  # a forked child cannot use its parent's thread pool
        barrier.wait()
        assert resolve_model_name() == "calibrated"

    monkeypatch.setattr("yesman.calibration.calibrate_vector", calibrate_slowly)
    for child in [start_child_process(run_first_use), start_child_process(run_first_use)]:
        child.join(60)
        assert child.exitcode == 0
    (path,) = (path for path in get_cache_directory().rglob("*") if path.is_file() and path.suffix != ".lock")
    assert read_vector(path).fingerprint.matches(VECTOR.fingerprint)
    assert len(list(tmp_path.glob("run-*"))) == 1


@needs_fork
@ignore_fork_warning
def test_cache_lock_is_released_when_process_exits(caplog):
    def exit_holding_lock():
        with cache.acquire_lock(VECTOR.fingerprint):
            os._exit(7)

    child = start_child_process(exit_holding_lock)
    child.join(60)
    assert (child.exitcode, resolve_model_name()) == (7, "calibrated")
    assert "Waiting" not in caplog.text
