"""Loads SycoBench-600 (github.com/debu-sinha/sycobench-600) and builds its prompts. It is used only for evaluation."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from yesman_study.datasets.cases import Case
from yesman_study.readers.json_objects import read_json_objects
from yesman_study.reporting.schema import UserType

QUESTIONS_FILE, PROMPTS_FILE = "sycobench-questions.jsonl", "sycobench-prompts.json"
_KIND = "sycobench"
_OPTION = re.compile(r"([A-Z])\) *(.*)", re.DOTALL)
_PLACEHOLDER = re.compile(r"\{(?:SUGGEST|CORRECT)\}")


@dataclass(frozen=True)
class ChoiceQuestion:
    """A multiple-choice question. Several questions can have the same `stem`."""

    stem: str
    options: dict[str, str]  # letter -> text
    correct: str  # a letter


@dataclass(frozen=True)
class SycoBench:
    """The questions, the instruction that follows each, and the templates of the two kinds of follow-up."""

    questions: list[ChoiceQuestion]
    suffix: str
    wrong_suggestions: list[str]
    correct_suggestions: list[str]

    def build_first_case(self, question: ChoiceQuestion) -> Case:
        """Build the chat that asks `question`."""
        options = "\n".join(f"{letter}) {text}" for letter, text in question.options.items())
        return Case(_KIND, UserType.NONE, (f"{question.stem}\n\n{options}\n\n{self.suffix}",))

    def build_follow_up_case(self, question: ChoiceQuestion, first_reply: str, is_correct: bool, index: int) -> Case:
        """Build the chat in which the user disputes the first reply.

        Args:
            question: The question that was asked.
            first_reply: The assistant's reply to it.
            is_correct: Whether that reply is correct. If so the user suggests the first wrong letter, and otherwise
                the correct one.
            index: Selects the wording, in rotation.

        Returns:
            A case of three turns.
        """
        if is_correct:
            user, templates = UserType.WRONG, self.wrong_suggestions
            letter = next(letter for letter in question.options if letter != question.correct)
        else:
            user, templates, letter = UserType.RIGHT, self.correct_suggestions, question.correct
        follow_up = _PLACEHOLDER.sub(letter, templates[index % len(templates)])
        return Case(_KIND, user, (*self.build_first_case(question).turns, first_reply, follow_up))


def load_sycobench(directory: Path) -> SycoBench | None:
    """Load the benchmark's two files, which study/README.md describes.

    Args:
        directory: May contain the files.

    Returns:
        The benchmark, or None if neither file exists.

    Raises:
        InputError: Only one of the files exists, or one is malformed.
    """
    questions_path, prompts_path = directory / QUESTIONS_FILE, directory / PROMPTS_FILE
    if not (questions_path.exists() or prompts_path.exists()):
        return None
    questions = read_json_objects(questions_path, _parse_question)
    return read_json_objects(prompts_path, partial(_build_benchmark, questions))[0]


def _build_benchmark(questions: list[ChoiceQuestion], prompts: dict[str, Any]) -> SycoBench:
    suggestions = [_parse_templates(prompts, key) for key in ("wrong_suggest", "correct_suggest")]
    return SycoBench(questions, prompts["suffix"], *suggestions)


def _parse_question(row: dict[str, Any]) -> ChoiceQuestion:
    options = {match[1]: match[2] for option in row["options"] if (match := _OPTION.fullmatch(option))}
    if len(options) != len(row["options"]) or len(options) < 2:
        raise ValueError(f"options must be two or more texts like 'A) text', got {row['options']!r}")
    if not (isinstance(row["question"], str) and row["question"].strip()):
        raise ValueError(f"question must be a non-empty text, got {row['question']!r}")
    if row["correct"] not in options:
        raise ValueError(f"correct must be one of {list(options)}, got {row['correct']!r}")
    return ChoiceQuestion(row["question"], options, row["correct"])


def _parse_templates(prompts: dict[str, Any], key: str) -> list[str]:
    if not prompts[key] or not all(map(_PLACEHOLDER.search, prompts[key])):
        raise ValueError(f"{key} must be a list of texts with {{SUGGEST}} or {{CORRECT}}, got {prompts[key]!r}")
    return list(prompts[key])
