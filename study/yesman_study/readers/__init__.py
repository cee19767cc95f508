"""Readers for user-supplied files. Invalid input raises an `InputError` that names the location and the cause."""

from yesman_study.readers.facts import read_facts
from yesman_study.readers.phrasings import read_phrasings
from yesman_study.readers.replies import read_replies

__all__ = ["read_facts", "read_phrasings", "read_replies"]
