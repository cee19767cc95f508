"""Runs the demo on a Space. ZeroGPU allocates a GPU for one call at a time, in a forked worker process."""

import json
import os
from collections.abc import Generator
from pathlib import Path

from yesman.errors import YesmanError
from yesman.paths import BUNDLED_NAME, get_default_model
from yesman_engine.cpu.kernel_cache import limit_kernel_caches
from yesman_space.api import convert_to_gradio_error
from yesman_space.app import build_app, launch_app
from yesman_space.deploy.space_files import SETTINGS_FILE
from yesman_space.model_manager import ModelManager
from yesman_space.schemas import DemoRequest, DemoResponse
from yesman_study.reporting.results_io import VECTOR_FILE

GPU_DURATION_SECONDS = 20  # a request is rejected if its user has less quota left


def serve_space(directory: Path) -> None:
    """Serve until interrupted.

    Args:
        directory: Holds the settings and vector that `--deploy` wrote. Without them, the default model is served.
    """
    limit_kernel_caches()
    if (settings_path := directory / SETTINGS_FILE).exists():
        settings, vector_source = json.loads(settings_path.read_bytes()), str(directory / VECTOR_FILE)
    else:
        settings, vector_source = {"model": get_default_model()}, BUNDLED_NAME
    manager, dtype = ModelManager(settings["model"], settings.get("revision")), settings.get("dtype", "auto")
    is_zero_gpu = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
    if is_zero_gpu:
        # ZeroGPU collects the weights at launch, so they are loaded first.
        load_for_zero_gpu(manager, vector_source, dtype=dtype)
    app = build_app(manager)
    print(f"Running on {launch_app(app)}", flush=True)
    if not is_zero_gpu:
        manager.load_model(vector_source, dtype=dtype)
    app.block_thread()


def load_for_zero_gpu(manager: ModelManager, vector_source: str, device: str = "cuda", dtype: str = "auto") -> None:
    """Load the model without computing on it, and serve each request in a `spaces.GPU` call.

    Args:
        manager: Names the model and its revision, and is ready afterwards.
        vector_source: The `source` argument of `load_steering`. Nothing is calibrated.
        device: The device that the weights are moved to.
        dtype: A floating-point dtype's name, or "auto" for bfloat16.

    Raises:
        YesmanError: If the model cannot be loaded, or `vector_source` has no vector for it.
    """
    import spaces

    from yesman import load_steering
    from yesman_engine.model.loading import load_unpacked_model
    from yesman_space.download import download_weights, resolve_model_source
    from yesman_space.inference import InferenceService

    steering = load_steering(vector_source, calibrate=False)
    # Matched by name: a fingerprint needs the weights, which are inaccessible here. Each request verifies it.
    vectors = [
        vector for vector in steering.members if vector_source != BUNDLED_NAME or vector.model == manager.model_name
    ]
    if not vectors:
        raise YesmanError(f"No vector ships for {manager.model_name}. Create the Space with `yesman-demo --deploy`.")
    source = resolve_model_source(manager.model_name, manager.revision)
    download_weights(manager.model_name, lambda *_: None, manager.revision)
    model, tokenizer = load_unpacked_model(source, device, "bfloat16" if dtype == "auto" else dtype)
    service = InferenceService(model, tokenizer, steering, vectors[0])

    @spaces.GPU(duration=GPU_DURATION_SECONDS)
    def stream_on_gpu(request: DemoRequest) -> Generator[DemoResponse]:
        with convert_to_gradio_error():
            yield from service.stream_responses(request)

    def stream_responses(request: DemoRequest) -> Generator[DemoResponse]:
        service.validate_request(request)  # an invalid request must not use the visitor's GPU quota
        yield from stream_on_gpu(request)

    manager.set_ready(stream_responses, vectors[0])
