"""Bounds the caches of compiled CPU kernels. It imports nothing heavy, so that a command can call it first."""

import os

KERNEL_CACHE_CAPACITY = 16
KERNEL_CACHE_VARIABLES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")  # of oneDNN, and of torch's ideep


def limit_kernel_caches() -> None:
    """Set each cache's capacity for this process, unless the environment does.

    oneDNN compiles a kernel per matrix shape and keeps 1,024 by default, so memory grows while a server sees new batch
    sizes. The capacities are read once, at the first matrix product. They affect the whole process, so only the
    long-running commands call this, and the library never does.
    """
    for name in KERNEL_CACHE_VARIABLES:
        os.environ.setdefault(name, str(KERNEL_CACHE_CAPACITY))
