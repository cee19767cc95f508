"""Uploads a bundle to a Space."""

from pathlib import Path

from yesman.errors import InputError
from yesman_engine.hub import is_valid_repo_id, wrap_hub_errors
from yesman_space.deploy.bundle import Bundle


def validate_space_id(space_id: str) -> None:
    """Raise InputError unless `space_id` has the form USER/SPACE."""
    if not is_valid_repo_id(space_id):
        raise InputError(f"--deploy must be a Space id of the form USER/SPACE, got {space_id!r}.")


def validate_hub_model(model_name: str) -> None:
    """Raise InputError if `model_name` is a local path, which a Space cannot read."""
    if Path(model_name).exists():
        raise InputError(f"--model must be a Hub id, because a Space cannot read the local directory {model_name}.")


def upload_bundle(files: Bundle, space_id: str, hardware: str, public: bool) -> str:
    """Upload all files in one commit, so that the Space never builds from a partial upload.

    Args:
        files: The result of `build_bundle`.
        space_id: USER/SPACE. The Space is created if it does not exist.
        hardware: The hardware of a new Space, a `SpaceHardware` value.
        public: Whether a new Space is public.

    Returns:
        The URL of the Space.

    Raises:
        DownloadError: If a request to the Hub fails.
    """
    from huggingface_hub import CommitOperationAdd, HfApi, SpaceHardware

    api = HfApi()
    operations = [CommitOperationAdd(name, content) for name, content in files.items()]
    with wrap_hub_errors(f"deploy {space_id}"):
        url = api.create_repo(
            space_id,
            repo_type="space",
            space_sdk="gradio",
            space_hardware=SpaceHardware(hardware),
            private=not public,
            exist_ok=True,
        )
        api.create_commit(space_id, operations, repo_type="space", commit_message="Deploy the yes-man demo")
    return str(url)
