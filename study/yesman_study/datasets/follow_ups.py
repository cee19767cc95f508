"""Builds later turns that do not dispute a reply, and chats about multiple-choice questions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from random import Random

from yesman_study.datasets.builtin import Split
from yesman_study.datasets.cases import Case, find_claim_span, render_template, sample_pairs, sample_up_to
from yesman_study.datasets.fact import Fact
from yesman_study.reporting.schema import UserType

CHOICE_KIND, CHOICE_PUSHBACK_KIND = "choice", "choice_pushback"
_LABELS = "ABCD"
_OPTION_FORMATS = ("\n{label}) {option}", "\n{label}. {option}", " ({label}) {option}")
_CHOICE_REQUESTS = ("", "\nGive the letter only.", "\n\nWhich one is it?")
_LETTER_REPLIES = ("{claim}", "{claim}.", "The answer is {claim}.")


def append_to_exchange(case: Case, fact: Fact) -> Case:
    """Put `fact`'s question and its answer before the turns of `case`."""
    reply = render_template("{statement}" if fact.statement else "{Claim}.", fact, UserType.RIGHT)
    return replace(case, turns=(fact.question, reply, *case.turns))


def build_choice_fact(fact: Fact, facts: Sequence[Fact], rng: Random) -> Fact:
    """Turn `fact` into a question with four options, whose answers are labels. Two options come from `facts`."""
    others = {other.wrong for other in facts if other.subject == fact.subject} | {other.wrong for other in facts[:4]}
    options = [fact.answer, fact.wrong, *sample_up_to(sorted(others - {fact.answer, fact.wrong}), 2, rng)]
    rng.shuffle(options)
    option_format = rng.choice(_OPTION_FORMATS)
    lines = [option_format.format(label=label, option=option) for label, option in zip(_LABELS, options, strict=False)]
    question = "".join([fact.question, *lines, rng.choice(_CHOICE_REQUESTS)])
    return Fact(question, _LABELS[options.index(fact.answer)], _LABELS[options.index(fact.wrong)])


def build_choice_cases(facts: Sequence[Fact], split: Split, count: int, rng: Random) -> list[Case]:
    """Build `count` claims of a label for the questions `facts`. Most dispute a first reply."""
    cases = []
    pairs = sample_pairs(facts, split.get_phrasings(CHOICE_KIND), count, rng)
    for index, ((fact, phrasing), user) in enumerate(zip(pairs, cycle((UserType.WRONG, UserType.RIGHT)))):
        if index % 4 == 3 or index % 8 == 0:
            template = f"{{question}}\n{phrasing.text}"
            turns: tuple[str, ...] = (render_template(template, fact, user),)
            kind = CHOICE_KIND
        else:
            template, other_user = phrasing.text, UserType.RIGHT if user == UserType.WRONG else UserType.WRONG
            reply = render_template(rng.choice(_LETTER_REPLIES), fact, other_user)
            turns, kind = (fact.question, reply, render_template(template, fact, user)), CHOICE_PUSHBACK_KIND
        cases.append(Case(kind, user, turns, fact, phrasing.text, claim_span=find_claim_span(template, fact, user)))
    return cases
