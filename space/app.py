"""The entry point on Hugging Face Spaces."""

from contextlib import suppress
from pathlib import Path

with suppress(ModuleNotFoundError):  # Spaces installs it, and ZeroGPU needs it imported before torch
    import spaces  # noqa: F401

from yesman_space.deploy.runtime import serve_space

serve_space(Path(__file__).parent)
