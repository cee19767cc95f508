"""Detects changes to a model's weights or adapters, at a small fraction of the cost of a fingerprint."""

import ctypes
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_SAMPLES_PER_TENSOR = 4
_CPU_SAMPLE_BYTES = 32


class WeightGuard:
    """A snapshot of a model's modules, tensors and adapter state. It keeps no replaced tensor alive.

    A reported change may be harmless, such as a move to another device: compare fingerprints to decide, and then
    construct a new guard.

    Args:
        model: The model to monitor, optionally inside an adapter or compiler wrapper.
    """

    def __init__(self, model: nn.Module) -> None:
        modules = list(model.modules())
        self._child_tables = [module._modules for module in modules if module._modules]
        self._tensor_tables = list({id(table): table for table in _iter_tensor_tables(model)}.values())
        self._adapter_layers: list[Any] = [module for module in modules if hasattr(type(module), "merged")]
        tensors = self._list_tensors()
        self._structure = self._get_structure(tensors)
        self._dense_indices = [index for index, tensor in enumerate(tensors) if _is_dense(tensor)]
        self._extents = self._get_extents(tensors)
        # A tensor view would keep replaced weights allocated, and creating one per check dominates its cost.
        self._cpu_windows = []
        groups = defaultdict(list)
        for index in self._dense_indices:
            tensor = tensors[index]
            if tensor.is_cpu:
                length = min(_CPU_SAMPLE_BYTES, tensor.nbytes)
                address = tensor.data_ptr() + (tensor.nbytes - length) // 2
                self._cpu_windows.append((ctypes.c_char * length).from_address(address))
            else:
                count = min(_SAMPLES_PER_TENSOR, tensor.numel())
                stride = (tensor.numel() - 1) // max(count - 1, 1)
                groups[tensor.device, tensor.dtype].append((index, (count,), (stride,)))
        self._sample_groups = list(groups.values())
        self._cpu_samples = b"".join(self._cpu_windows)
        self._device_samples = self._read_device_samples(tensors)

    def has_changed(self) -> bool:
        """Return whether a weight, a module or an adapter's state has changed since construction.

        A write through `.data` or to an inference-mode tensor increments no version counter. It is detected from
        sampled elements, so one that changes only a few elements of a tensor can be missed.
        """
        tensors = self._list_tensors()
        return (
            self._get_structure(tensors) != self._structure
            or self._get_extents(tensors) != self._extents
            or b"".join(self._cpu_windows) != self._cpu_samples  # valid memory only while the extents are unchanged
            or not all(map(torch.equal, self._read_device_samples(tensors), self._device_samples))
        )

    def _list_tensors(self) -> list[Tensor]:
        return [tensor for table in self._tensor_tables for tensor in table.values() if tensor is not None]

    def _get_structure(self, tensors: list[Tensor]) -> list[Any]:
        return [
            [id(child) for table in self._child_tables for child in table.values()],
            list(map(id, tensors)),
            [None if tensor.is_inference() else tensor._version for tensor in tensors],
            [
                (
                    layer.disable_adapters,
                    tuple(layer.active_adapters),
                    tuple(layer.merged_adapters),
                    tuple(vars(layer).get("scaling", {}).items()),
                )
                for layer in self._adapter_layers
            ],
        ]

    def _get_extents(self, tensors: list[Tensor]) -> list[tuple[int, int]]:
        return [(tensors[index].data_ptr(), tensors[index].nbytes) for index in self._dense_indices]

    @torch.inference_mode()
    def _read_device_samples(self, tensors: list[Tensor]) -> list[Tensor]:
        """One tensor per accelerator and dtype, as bytes so that NaN equals itself."""
        return [
            torch.cat([tensors[index].as_strided(size, stride) for index, size, stride in group]).view(torch.uint8)
            for group in self._sample_groups
        ]


def _is_dense(tensor: Tensor) -> bool:
    """Whether the elements can be read directly, unlike those of a quantization library's tensor subclass."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (tensor.is_meta or tensor.is_quantized) and tensor.numel() > 0 and tensor.is_contiguous()


def _iter_tensor_tables(module: nn.Module) -> Iterator[dict[str, Any]]:
    """The dictionaries that hold the weights. Reading them on each check also detects a replaced entry."""
    hook: Any = vars(module).get("_hf_hook")
    offload_hook = next((hook for hook in getattr(hook, "hooks", [hook]) if getattr(hook, "offload", False)), None)
    if offload_hook is None:
        if module._parameters:
            yield module._parameters
        if module._buffers.keys() - module._non_persistent_buffers_set:
            yield module._buffers
    else:
        # accelerate replaces the module's parameters in every forward pass, with those of its own store.
        store = getattr(offload_hook.weights_map, "dataset", offload_hook.weights_map)
        if isinstance(state_dict := getattr(store, "state_dict", store), dict):
            yield state_dict
        if offload_hook.place_submodules:
            return
    for child in module.children():
        yield from _iter_tensor_tables(child)
