"""Loads a model on the fastest available device, in a dtype that is fast on it."""

import logging
import os
import platform
from pathlib import Path
from typing import Any

import psutil
import torch
from huggingface_hub import try_to_load_from_cache
from jinja2 import TemplateError

from yesman_engine.cpu.fbgemm import is_fbgemm_supported
from yesman_engine.cpu.onednn import has_fast_bfloat16
from yesman_engine.cpu.packing import pack_linear_layers, quantize_linear_layers
from yesman_engine.errors import InputError, UnsupportedError, YesmanError
from yesman_engine.hub import wrap_hub_errors
from yesman_engine.inference.speculative import DRAFT_MODELS
from yesman_engine.model.memory import count_parameters, estimate_memory, get_quantization_config
from yesman_engine.model.model_view import SUPPORTED_MODEL_TYPES, build_model_type_error, inspect_model

INT8 = "int8"  # the linear layers; everything else is float32
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
MIN_INT8_PARAMETERS = 1_000_000_000  # the smallest model for which "auto" selects int8
# Without these, transformers falls back to pickled weights, and on a GPU fetches kernels from the Hub and runs them.
WEIGHTS_ONLY = {"use_safetensors": True, "use_kernels": False}
# A draft model shares the target's tokenizer. It saves time only at about a tenth of the size, unlike Qwen2.5-0.5B.
DRAFT_MODEL_IDS = {"HuggingFaceTB/SmolLM2-1.7B-Instruct": "HuggingFaceTB/SmolLM2-135M-Instruct"}

logger = logging.getLogger("yesman")


def select_device(device: str = "auto") -> torch.device:
    """Resolve a device name.

    Args:
        device: A torch device, or "auto" for CUDA, then MPS, then the CPU.

    Returns:
        The device.

    Raises:
        InputError: If `device` is not available.
    """
    if device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device {device!r} is not available: {str(error).splitlines()[0]}") from error


def select_dtype(device: torch.device, dtype: str = "auto", config: Any = None) -> torch.dtype:
    """Resolve a dtype name.

    Args:
        device: The device that the model will run on.
        dtype: A key of `DTYPES`, "int8", or "auto" for the fastest one on `device`. "auto" never selects float16,
            in which Qwen's attention overflows.
        config: The model's configuration. Without it, "auto" does not select int8.

    Returns:
        The dtype.

    Raises:
        InputError: If `dtype` is unknown, or is "int8" for an unsupported device or an already quantized checkpoint.
    """
    if dtype in DTYPES:
        return DTYPES[dtype]
    if dtype == INT8:
        if device.type != "cpu" or not is_fbgemm_supported():
            raise InputError(f"dtype='int8' needs an x86 CPU, got device {device.type!r} on {platform.machine()}.")
        if get_quantization_config(config):
            raise InputError("dtype='int8' needs an unquantized checkpoint, but this one has a quantization_config.")
        return torch.int8
    if dtype != "auto":
        raise InputError(f"dtype must be auto, int8 or one of {', '.join(DTYPES)}, got {dtype!r}.")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float32
    if has_fast_bfloat16():
        return torch.bfloat16
    is_quantizable = device.type == "cpu" and config is not None and not get_quantization_config(config)
    if is_quantizable and count_parameters(config).total >= MIN_INT8_PARAMETERS and is_fbgemm_supported():
        return torch.int8
    return torch.float32


def get_free_memory() -> int:
    """Return the bytes of main memory available to this process, respecting a cgroup limit."""
    free_bytes = psutil.virtual_memory().available
    limit_path = Path("/sys/fs/cgroup/memory.max")
    if limit_path.exists() and (text := limit_path.read_text().strip()).isdigit():
        free_bytes = min(free_bytes, int(text) - psutil.Process().memory_info().rss)
    return free_bytes


def check_memory(name: str, config: Any, dtype: torch.dtype) -> None:
    """Raise `YesmanError` if a model with this `config` and `dtype` cannot fit in main memory."""
    required_bytes = estimate_memory(config, dtype)
    if required_bytes > (free_bytes := get_free_memory()):
        raise YesmanError(
            f"{name} needs about {required_bytes / 1e9:.1f} GB of memory and {free_bytes / 1e9:.1f} GB is free. "
            "Close other programs or choose a smaller model."
        )


def load_config(name: str, device: str = "auto", dtype: str = "auto") -> Any:
    """Load a model's configuration and check that it is supported and would fit, before its weights are downloaded.

    Args:
        name: A Hub id or a local directory.
        device: A torch device, or "auto".
        dtype: A key of `DTYPES`, "int8" or "auto".

    Returns:
        The transformers configuration.

    Raises:
        InputError: If `device` or `dtype` is invalid.
        DownloadError: If the files cannot be downloaded or read.
        UnsupportedError: If the model type is not supported.
        YesmanError: If the model does not fit in main memory.
    """
    target_device = select_device(device)
    select_dtype(target_device, dtype)  # an invalid name fails before any request
    config = _load_supported_config(name)
    target_dtype = select_dtype(target_device, dtype, config)
    if target_device.type == "cpu":
        check_memory(name, config, target_dtype)
    return config


def load_tokenizer(name: str) -> Any:
    """Load a model's tokenizer.

    Args:
        name: A Hub id or a local directory.

    Returns:
        The tokenizer.

    Raises:
        DownloadError: If the files cannot be downloaded or read.
    """
    from transformers import AutoTokenizer

    return _load_pretrained(AutoTokenizer, name)


def load_model(name: str, device: str = "auto", dtype: str = "auto", *, draft: bool = True) -> tuple[Any, Any]:
    """Load a model for inference. On the CPU its weights are packed, so it cannot be saved, converted or trained.

    Args:
        name: A Hub id or a local directory.
        device: A torch device, or "auto".
        dtype: A key of `DTYPES`, "int8" or "auto".
        draft: Whether to also load the draft model in `DRAFT_MODEL_IDS`, for speculative decoding on the CPU.

    Returns:
        The model and its tokenizer.

    Raises:
        InputError: If `device` or `dtype` is invalid.
        DownloadError: If the files cannot be downloaded or read.
        UnsupportedError: If the model type is not supported, or its quantization format cannot run here.
        YesmanError: If the model does not fit in main memory.
    """
    config = load_config(name, device, dtype)
    tokenizer, model = load_tokenizer(name), _load_weights(name, config, device, dtype)
    _add_end_of_turn_token(model, tokenizer)
    if draft:
        attach_draft_model(model, name, dtype)
    return model, tokenizer


def attach_draft_model(model: Any, model_id: str, dtype: str) -> None:
    """Load the draft model of `model_id` for `model`, except on a GPU or in int8, where it saves little time."""
    draft_model_id = DRAFT_MODEL_IDS.get(model_id)
    if draft_model_id is None or model.device.type != "cpu" or inspect_model(model).precision == INT8:
        return
    try:
        DRAFT_MODELS[model] = _load_weights(draft_model_id, load_config(draft_model_id, "cpu", dtype), "cpu", dtype)
    except YesmanError as error:
        logger.warning("%s Continuing without the draft model, which only affects speed.", error)


def load_unpacked_model(name: str, device: str, dtype: str) -> tuple[Any, Any]:
    """Load a model on the CPU and then move it, without querying the device, packing or a draft model.

    ZeroGPU needs this: it intercepts `model.to("cuda")` in a process that has no GPU yet.

    Args:
        name: A Hub id or a local directory.
        device: The torch device to move the model to.
        dtype: A key of `DTYPES`.

    Returns:
        The model and its tokenizer.

    Raises:
        DownloadError: If the model cannot be downloaded or read.
        UnsupportedError: If the model type is not supported, or its quantization format cannot run here.
    """
    model = _load_causal_lm(name, _load_supported_config(name), dtype=DTYPES[dtype]).to(device)
    tokenizer = load_tokenizer(name)
    _add_end_of_turn_token(model, tokenizer)
    return model, tokenizer


def _load_supported_config(name: str) -> Any:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

    config = _load_pretrained(AutoConfig, name)
    is_causal_lm = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_causal_lm or config.get_text_config().model_type not in SUPPORTED_MODEL_TYPES:
        raise build_model_type_error(config.model_type)
    return config


def _load_causal_lm(name: str, config: Any, **options: Any) -> Any:
    from transformers import AutoModelForCausalLM

    try:
        return _load_pretrained(AutoModelForCausalLM, name, **options, **WEIGHTS_ONLY).requires_grad_(False)
    except (ImportError, RuntimeError) as error:  # the quantizer's package or device is missing
        if not (quantization := get_quantization_config(config)):
            raise
        raise UnsupportedError(
            f"{name} is quantized with quant_method={quantization.get('quant_method')!r}, which cannot be loaded "
            f"here: {' '.join(str(error).split()).rstrip('.')}. Its unquantized checkpoint needs no other package."
        ) from error


def _add_end_of_turn_token(model: Any, tokenizer: Any) -> None:
    """Stop generation at the special token that ends a reply in the chat template. A base checkpoint omits it."""
    marker = "YESMANREPLY"
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": marker}]
    try:
        suffix = tokenizer.apply_chat_template(messages, tokenize=False).partition(marker)[2].strip()
    except (TemplateError, ValueError):  # `ChatTemplate` reports a missing or unusable template
        return
    token_id = next(iter(tokenizer.encode(suffix, add_special_tokens=False)), None)
    configured = model.generation_config.eos_token_id
    eos_token_ids = [configured] if isinstance(configured, int) else list(configured or [])
    if token_id in tokenizer.added_tokens_decoder and token_id not in eos_token_ids:
        model.generation_config.eos_token_id = [*eos_token_ids, token_id]


def _load_weights(name: str, config: Any, device: str, dtype: str) -> Any:
    target_device = select_device(device)
    # A single process shards a large model across all GPUs. Under `accelerate launch` each process uses one GPU.
    shard_across_gpus = device == "auto" and target_device.type == "cuda" and "LOCAL_RANK" not in os.environ
    target_dtype = select_dtype(target_device, dtype, config)
    options = {
        "dtype": "auto" if target_dtype == torch.int8 else target_dtype,
        "device_map": "auto" if shard_across_gpus else target_device,
    }
    model = _load_causal_lm(name, config, **options)
    if target_dtype == torch.int8:
        quantize_linear_layers(model)
    elif not get_quantization_config(config):
        pack_linear_layers(model)
    return model


def get_loaded_revision(name: str) -> str | None:
    """Look up the commit that `load_model` last downloaded.

    Args:
        name: A Hub id or a local directory.

    Returns:
        The commit hash, or None for a local directory or a model that is not cached.
    """
    config = None if Path(name).exists() else try_to_load_from_cache(name, "config.json")
    return Path(config).parent.name if isinstance(config, str) else None


def _load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    with wrap_hub_errors(f"load {name}", error_types=(OSError, ValueError)):
        return loader.from_pretrained(name, trust_remote_code=False, **options)
