"""`yesman export`: writes a model's vector as safetensors or GGUF."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from yesman import Vector, load_model, load_steering
from yesman.errors import InputError, WrongModelError
from yesman.formats.safetensors import serialize_vector
from yesman.paths import BUNDLED_NAME
from yesman.terminal import strip_control_characters
from yesman_engine.hub import is_valid_repo_id
from yesman_engine.io import write_atomically
from yesman_engine.model.naming import sanitize_stored_model_name


def run_command(args: Namespace) -> None:
    if args.out.is_dir() or (args.out.exists() and not args.overwrite):
        raise InputError(f"--out {args.out} exists. Specify a new file, or pass --overwrite to replace a file.")
    vector = _select_vector(args)
    vector = replace(vector, model=sanitize_stored_model_name(vector.model))
    if args.format == "gguf" or (args.format is None and args.out.suffix == ".gguf"):
        from yesman.formats.gguf import serialize_gguf

        write_atomically(args.out, serialize_gguf(vector))
    else:
        write_atomically(args.out, serialize_vector(vector))
    print(f"Wrote the vector for {strip_control_characters(vector.model)} to {args.out}")


def _select_vector(args: Namespace) -> Vector:
    """Select by model name if that is unambiguous, which avoids loading the model, and by fingerprint otherwise."""
    steering = load_steering(args.vector)
    vectors, is_bundled = steering.members, args.vector == BUNDLED_NAME
    if not is_bundled and len(vectors) == 1 and not args.is_model_explicit:
        return vectors[0]
    # A local directory with a known model's name may contain other weights.
    if not Path(args.model).exists():
        candidates = [vector for vector in vectors if vector.model.casefold() == args.model.casefold()]
        if len(candidates) == 1:
            return candidates[0]
        if not is_bundled and not candidates and all(is_valid_repo_id(vector.model) for vector in vectors):
            names = strip_control_characters(", ".join(vector.model for vector in vectors))
            raise WrongModelError(f"--vector {args.vector} is for {names}, but --model is {args.model}.")
    bound = steering.bind(*load_model(args.model, args.device, args.dtype, draft=False))
    # A version 1 vector is exported as it is, as when it is selected by name.
    return vector if (vector := bound.resolve_vector()).retired_gate else bound.calibrate()
