"""Factories and fakes that the tests share."""
