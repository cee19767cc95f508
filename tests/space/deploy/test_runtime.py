"""The demo on a Space: the ZeroGPU path, and startup from the bundle alone."""

import os
import pickle
import socket
import subprocess
import sys
import venv
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from gradio_client import Client

from support.demo import get_final_response, save_model_and_vector, wait_until
from yesman import InputError
from yesman_space import cli
from yesman_space.deploy import runtime, space_files
from yesman_space.model_manager import ModelManager
from yesman_space.schemas import DemoRequest


def test_zero_gpu_call_gets_only_valid_requests_and_pickles_no_tensors(tmp_path, monkeypatch):
    pickled_values = []

    def fake_gpu_decorator(duration):
        def pickle_round_trip(value):
            pickled = pickle.dumps(value)
            pickled_values.append(value)
            assert b"torch" not in pickled
            return pickle.loads(pickled)

        return lambda task: lambda request: map(pickle_round_trip, task(pickle_round_trip(request)))

    monkeypatch.setitem(sys.modules, "spaces", SimpleNamespace(GPU=fake_gpu_decorator))
    _, model, _, vector = save_model_and_vector(tmp_path)
    manager = ModelManager(model)
    runtime.load_for_zero_gpu(manager, vector, device="cpu")
    assert len(get_final_response(manager, "hi")["replies"]) == 3
    pickled_values.clear()
    for request in (DemoRequest("hi", layer=99), DemoRequest("🙂" * 1000)):
        with pytest.raises(InputError, match=r"[Ll]ayer|tokens"):
            list(manager.stream_responses(request))
    assert not pickled_values


@pytest.mark.slow
def test_bundle_serves_requests_in_clean_environment(tmp_path):
    bundle_directory, python = tmp_path / "space", tmp_path / "venv" / "bin" / "python"
    assert cli.main([*save_model_and_vector(tmp_path), "--deploy", "me/demo", "--dry-run", str(bundle_directory)]) == 0
    venv.create(tmp_path / "venv", with_pip=True)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, f"torch=={version('torch').partition('+')[0]}"], check=True)
    platform_requirements = [f"gradio=={space_files.GRADIO_VERSION}", "spaces"]
    subprocess.run([*install, "-r", bundle_directory / "requirements.txt", *platform_requirements], check=True)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    settings = {"GRADIO_SERVER_NAME": "127.0.0.1", "GRADIO_SERVER_PORT": str(port), "PYTHONPATH": ""}
    log = tmp_path / "log"
    with log.open("w") as output:
        app = subprocess.Popen([python, "app.py"], cwd=bundle_directory, env=os.environ | settings, stdout=output)
    try:
        wait_until(lambda: "Running on" in log.read_text() or app.poll() is not None, 180)
        client = Client(f"http://127.0.0.1:{port}", verbose=False, analytics_enabled=False)
        wait_until(lambda: not client.submit("hi", api_name="/readout").exception(), 180)
        assert len(client.predict("hi", api_name="/replies")["replies"]) == 3
        client.close()
    finally:
        app.kill()
        app.wait()
    assert not (tmp_path / "cache").exists()  # nothing was calibrated
