"""The OpenAI-compatible HTTP API of `yesman serve`. It requires the `serve` extra."""
