"""Stored study results: their schema, file I/O, report and charts. Imports no torch."""
