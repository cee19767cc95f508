"""Fits and validates a steering vector on the fit and validation splits."""
