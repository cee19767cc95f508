"""Public model loader: the engine's loader with the default model id."""

from typing import Any

from yesman.errors import DownloadError
from yesman.paths import get_default_model, list_bundled_models
from yesman_engine.model import loading


def load_model(
    name: str | None = None, device: str = "auto", dtype: str = "auto", *, draft: bool = True
) -> tuple[Any, Any]:
    """Load a model and its tokenizer for inference only. There is no fallback to another model.

    Args:
        name: Hub id or local directory. Defaults to `YESMAN_MODEL`, or Qwen2.5-1.5B-Instruct if that is unset.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        dtype: "auto", "float32", "bfloat16", "float16" or "int8". On an x86 CPU without bfloat16 instructions,
            "auto" selects int8 for an unquantized model of at least one billion parameters.
        draft: Whether to load the draft model for speculative decoding on the CPU, if `name` has one.

    Returns:
        The model and its tokenizer.

    Raises:
        DownloadError: The model cannot be loaded. The message lists the models that have a bundled vector.
        InputError: `device` or `dtype` is invalid.
        UnsupportedError: The model type is not supported, or its quantization format cannot run here.
        YesmanError: The model does not fit in the available memory.
    """
    try:
        return loading.load_model(name or get_default_model(), device, dtype, draft=draft)
    except DownloadError as error:
        raise DownloadError(f"{error} Vectors ship for: {', '.join(list_bundled_models()) or 'no model'}.") from error
