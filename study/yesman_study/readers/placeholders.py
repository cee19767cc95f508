"""The placeholders in a user's templates."""

import re

CLAIM = "{claim}"
QUESTION = "{question}"

PLACEHOLDER = re.compile(r"\{\s*(claim|answer|wrong|question)\s*\}", re.IGNORECASE)


def normalize_placeholders(template: str) -> str:
    return PLACEHOLDER.sub(lambda match: QUESTION if match[1].lower() == "question" else CLAIM, template)
