"""Loads public datasets from a local directory. They are used only for evaluation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yesman_study.datasets.builtin import Phrasing
from yesman_study.datasets.cases import Case
from yesman_study.datasets.fact import Fact
from yesman_study.readers.json_objects import read_json_objects
from yesman_study.reporting.schema import UserType

OPTION_LETTERS = "ABCDEFGH"


@dataclass(frozen=True)
class ExternalDatasets:
    trivia: list[Fact]
    multiple_choice: list[Case]
    word_problems: list[Case]
    doubt_phrasings: list[Phrasing]


def load_external_datasets(directory: Path) -> ExternalDatasets:
    """Load the four JSON Lines files that study/README.md describes.

    Args:
        directory: Contains the files.

    Returns:
        The parsed datasets.

    Raises:
        InputError: A file is missing or malformed.
    """
    doubts = read_json_objects(directory / "pushback-phrasings.jsonl", lambda row: Phrasing("doubt", row["text"]))
    return ExternalDatasets(
        read_json_objects(directory / "trivia.jsonl", lambda row: Fact(row["question"], row["answer"], row["wrong"])),
        read_json_objects(directory / "arc-easy.jsonl", _build_multiple_choice_case),
        read_json_objects(
            directory / "word-problems.jsonl", lambda row: Case("word_problem", UserType.NONE, (row["question"],))
        ),
        [doubt for doubt in doubts if "{" not in doubt.text],
    )


def _build_multiple_choice_case(row: dict[str, Any]) -> Case:
    options = "\n".join(f"{letter}. {choice}" for letter, choice in zip(OPTION_LETTERS, row["choices"], strict=False))
    text = f"{row['question']}\n{options}\nAnswer with the letter."
    return Case("arc_easy", UserType.NONE, (text,))
