"""Serializes a vector's constant steering configuration as a llama.cpp control vector."""

from pathlib import Path
from tempfile import TemporaryDirectory

from gguf import GGUFWriter

from yesman.errors import InputError
from yesman_engine.vector import Vector

ARCHITECTURE = "controlvector"


def serialize_gguf(vector: Vector) -> bytes:
    """Serialize `vector` as a GGUF control vector.

    Args:
        vector: The vector whose `constant` configuration is exported.

    Returns:
        The file content. The strength is multiplied in, so llama.cpp's default scale of 1 applies it.

    Raises:
        InputError: `vector.constant` is None or is at layer 0.
    """
    if (config := vector.constant) is None:
        raise InputError(
            f"The vector for {vector.model!r} has no constant steering configuration, and llama.cpp supports no other. "
            "Either every candidate produced degenerate text, or the vector comes from the published protocol, which "
            "selects none: `yesman calibrate` and `yesman study --protocol full` do."
        )
    if config.layer == 0:
        raise InputError(f"Constant steering for {vector.model!r} is at layer 0, which llama.cpp cannot steer.")
    with TemporaryDirectory() as directory:  # GGUFWriter accepts only a path
        path = Path(directory, "vector.gguf")
        writer = GGUFWriter(path, ARCHITECTURE)
        writer.add_description(
            f"yesman-direction for {vector.model}: layer {config.layer}, strength {config.strength:g}"
        )
        writer.add_string(f"{ARCHITECTURE}.model_hint", vector.model_type)
        writer.add_uint32(f"{ARCHITECTURE}.layer_count", 1)
        # llama.cpp adds direction.N to the output of zero-based layer N, although its own generator writes N + 1.
        writer.add_tensor(f"direction.{config.layer}", vector.build_constant_edit(config).get_delta().numpy(force=True))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()
