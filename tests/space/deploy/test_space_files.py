"""The files that Spaces requires."""

from pathlib import Path

import huggingface_hub

from yesman_space.deploy import space_files

SPACE_DIRECTORY = Path(__file__).parents[3] / "space"


def test_committed_files_match_deployed_files():
    assert (SPACE_DIRECTORY / "app.py").read_text() == space_files.read_entry_point()
    assert (SPACE_DIRECTORY / "README.md").read_text(encoding="utf-8") == space_files.render_readme(None)
    assert (SPACE_DIRECTORY / "requirements.txt").read_text() == space_files.render_requirements()


def test_space_files_satisfy_platform_constraints():
    card = huggingface_hub.SpaceCard(space_files.render_readme("example/tiny")).data
    assert (card.sdk, card.python_version, card.app_file, card.models) == ("gradio", "3.12", "app.py", ["example/tiny"])
    assert len(card["short_description"]) <= 60
    requirements = space_files.render_requirements().splitlines()
    assert "torch" in requirements
    assert not any(line.startswith(("gradio", "spaces", "huggingface", ".")) for line in requirements)
