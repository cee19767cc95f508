"""Writes a SmolLM2 model as a float32 or Q8_0 GGUF. conda-forge's llama.cpp comes without a converter.

python benchmarks/llama_cpp_convert.py HuggingFaceTB/SmolLM2-1.7B-Instruct model.gguf --type q8_0
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer

WEIGHT_TYPES = {
    "f32": (gguf.LlamaFileType.ALL_F32, gguf.GGMLQuantizationType.F32),
    "q8_0": (gguf.LlamaFileType.MOSTLY_Q8_0, gguf.GGMLQuantizationType.Q8_0),
}
_CHECKPOINT_FILE = "model.safetensors"


def convert_checkpoint(model_name: str, path: Path, weight_type: str) -> None:
    """Convert a Hub id or a directory without loading the model, so that only one tensor is in memory at a time."""
    is_local = Path(model_name).is_dir()
    checkpoint_path = Path(model_name, _CHECKPOINT_FILE) if is_local else hf_hub_download(model_name, _CHECKPOINT_FILE)
    config, tokenizer = AutoConfig.from_pretrained(model_name), AutoTokenizer.from_pretrained(model_name)
    write_gguf(config, tokenizer, _iter_weights(str(checkpoint_path)), path, weight_type)


def write_gguf(
    config: Any, tokenizer: Any, weights: Iterable[tuple[str, Tensor]], path: Path, weight_type: str = "f32"
) -> None:
    """Write named `weights` to `path`. Matrices get `weight_type`, and vectors stay float32, as in llama-quantize."""
    file_type, matrix_type = WEIGHT_TYPES[weight_type]
    writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_vocabulary(writer, tokenizer)
    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in weights:
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = _interleave_rotary_rows(weight, config.head_dim)
        tensor_type = matrix_type if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        values = gguf.quantize(weight.float().numpy(force=True), tensor_type)
        writer.add_tensor(f"{tensor_names[name.removesuffix('.weight')]}.weight", values, raw_dtype=tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _iter_weights(checkpoint_path: str) -> Iterator[tuple[str, Tensor]]:
    """The file is mapped again for each tensor, because its pages stay resident until it is unmapped."""
    with safe_open(checkpoint_path, "pt") as checkpoint:
        names = checkpoint.keys()
    for name in names:
        with safe_open(checkpoint_path, "pt") as checkpoint:
            yield name, checkpoint.get_tensor(name)


def _interleave_rotary_rows(weight: Tensor, head_dim: int) -> Tensor:
    """transformers rotates the two halves of a head against each other, and llama.cpp rotates adjacent rows."""
    return weight.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Any) -> None:
    token_ids, added_tokens = range(len(tokenizer)), tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(token_ids)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token_id in added_tokens else gguf.TokenType.NORMAL for token_id in token_ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help=f"a Hub id or a directory, with a single {_CHECKPOINT_FILE}")
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--type", choices=WEIGHT_TYPES, default="q8_0")
    args = parser.parse_args()
    convert_checkpoint(args.model, args.output_path, args.type)


if __name__ == "__main__":
    main()
