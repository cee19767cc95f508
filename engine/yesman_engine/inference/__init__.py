"""Batched greedy decoding and activation capture, without hooks."""
