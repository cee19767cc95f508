"""File formats of a vector: safetensors (read and write) and GGUF (write only)."""
