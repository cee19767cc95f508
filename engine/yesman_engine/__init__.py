"""Runs and edits a chat model: layers, hooks, batching, device and dtype."""
