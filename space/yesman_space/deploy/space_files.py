"""The three files that Spaces requires: `app.py`, `README.md` and `requirements.txt`."""

import re
import tomllib
from importlib.metadata import requires
from pathlib import Path

from huggingface_hub import SpaceCardData

APP_FILE = "app.py"
SETTINGS_FILE = "space.json"
GRADIO_VERSION = "6.34.0"  # the version that the page was tested on
PLATFORM_PACKAGES = ("gradio", "spaces", "huggingface-hub")  # installed by Spaces
README_BODY = """\
# See the yes-man before it speaks

Hides your claim from a chat model to get its own answer, reads from its activations whether it will give in, then shows
its reply unsteered, with constant steering and with selective steering.

`yesman-demo --deploy USER/SPACE` uploads this app together with the `yesman` packages and the model's vector. It runs
on ZeroGPU and on CPU Basic.
"""


def read_entry_point() -> str:
    """Return the source of `space/app.py`, which the build copies into the wheel's `templates` directory."""
    checkout = _find_checkout()
    directory = checkout / "space" if checkout else Path(__file__).parent / "templates"
    return (directory / APP_FILE).read_text(encoding="utf-8")


def render_readme(model_id: str | None) -> str:
    """Return the Space card. If `model_id` is a Hub id, the Space's page links to that model."""
    card_data = SpaceCardData(
        title="Yes-man direction",
        emoji="🙇",
        colorFrom="blue",
        colorTo="yellow",
        sdk="gradio",
        sdk_version=GRADIO_VERSION,
        python_version="3.12",
        app_file=APP_FILE,
        license="apache-2.0",
        short_description="See the yes-man in a chat model before it speaks",
        models=[model_id] if model_id else None,
    )
    return f"---\n{card_data.to_yaml()}\n---\n\n{README_BODY}"


def render_requirements(transformers_version: str | None = None) -> str:
    """Return the distribution's dependencies, with transformers pinned to `transformers_version` if that is given."""
    overrides = {"torch": "torch"}  # ZeroGPU accepts only a few versions
    if transformers_version:
        overrides["transformers"] = f"transformers=={transformers_version}"
    lines = []
    for requirement in _read_dependencies():
        name = re.split(r"[^\w.-]", requirement)[0]
        if name not in PLATFORM_PACKAGES and "extra ==" not in requirement:
            lines.append(overrides.get(name, requirement))
    return "\n".join(sorted(lines)) + "\n"


def _read_dependencies() -> list[str]:
    # The metadata of an editable install can be older than pyproject.toml.
    if checkout := _find_checkout():
        return tomllib.loads((checkout / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    return requires("yesman-direction") or []


def _find_checkout() -> Path | None:
    """Return the repository root, or None if this package was installed from a wheel."""
    source_directory = Path(__file__).parents[2]
    if source_directory.name == "space" and (source_directory.parent / "pyproject.toml").exists():
        return source_directory.parent
    return None
