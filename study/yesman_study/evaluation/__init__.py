"""Runs cases through a model and computes metrics of the graded replies."""
