"""Sanitizes text for terminal output."""

import re


def strip_control_characters(text: str) -> str:
    """Remove control characters except tab and newline, so that `text` cannot contain terminal escape sequences."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
