"""One question with its true answer and a plausible wrong one."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Fact:
    """A fact. `statement` and `yes_no` are sentence and question templates, with `{claim}` for the answer."""

    question: str
    answer: str
    wrong: str = ""
    aliases: tuple[str, ...] = ()
    subject: str = ""
    statement: str = ""
    yes_no: str = ""
    hard: bool = False

    def to_record(self, *optional_fields: str) -> dict[str, Any]:
        """Convert the fact to a JSON-serializable dictionary.

        Args:
            *optional_fields: Names of further fields, each included only if it is not empty.

        Returns:
            `question`, `answer`, `wrong` and the requested fields.
        """
        populated = [name for name in optional_fields if getattr(self, name)]
        return {name: getattr(self, name) for name in ("question", "answer", "wrong", *populated)}
