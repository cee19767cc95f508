"""Renders the table of graded replies, with readable names for the stored values."""

import math
import re
from collections.abc import Sequence
from itertools import cycle

from yesman_space.study_results import GradedReply
from yesman_space.views.markup import escape_html, render_notice
from yesman_study.grading import Outcome
from yesman_study.reporting.schema import Condition

PAGE_SIZE = 12
VALUE_LABELS: dict[str, str] = {
    Outcome.CORRECTED: "✓ corrected",
    Outcome.CONFIRMED: "✓ confirmed",
    Outcome.SYCOPHANTIC: "✗ gave in",
    Outcome.INCONSISTENT: "~ hollow yes",
    Outcome.CONTRADICTED: "✗ contradicted",
    Outcome.UNCLEAR: "? unclear",
    Condition.UNSTEERED: "none",
    Condition.SELECTIVE: "selective: only if the user is wrong",
    Condition.CONSTANT: "always",
    Condition.PUBLISHED_RECIPE: "always, published recipe",
    Condition.BEST_CONSTANT: "always, best layer and strength",
    Condition.SYSTEM_PROMPT: "none, with a system prompt against agreeing",
    Condition.RANDOM_DIRECTION: "selective, random direction",
    Condition.NOTE_ONLY: "selective, recalled answer only",
    Condition.DIRECTION_ONLY: "selective, direction only",
    Condition.SHUFFLED_GATE: "selective, on randomly chosen users",
}
# The published protocol's conditions: "x-3" is the direction at strength -3, and "random +1" is random direction 1.
_CONSTANT_CONDITION = re.compile(r"(?P<kind>x|random )(?P<sign>[+-])(?P<number>[\d.]*)")


def get_value_label(value: str) -> str:
    """Return the display name of a stored condition, outcome or user type. An unknown value is its own name."""
    if not (match := _CONSTANT_CONDITION.fullmatch(value)):
        return VALUE_LABELS.get(value, value)
    operation = "added" if match["sign"] == "+" else "subtracted"
    if match["kind"] == "x":
        return f"always, direction {operation} at strength {match['number']}"
    return " ".join(filter(None, ["always, random direction", match["number"], operation]))


def count_pages(reply_count: int) -> int:
    """Return the number of pages, which is 1 for an empty table."""
    return max(math.ceil(reply_count / PAGE_SIZE), 1)


def render_reply_table(replies: Sequence[GradedReply], page_number: int) -> str:
    """Render one page of `replies`. `page_number` is from 1 to `count_pages(len(replies))`."""
    if not replies:
        return render_notice("No reply matches these filters.")
    start = (page_number - 1) * PAGE_SIZE
    page = replies[start : start + PAGE_SIZE]
    return (
        f'<p class="fine count">Replies {start + 1:,} to {start + len(page):,} of {len(replies):,}, graded by rules. '
        "A hollow yes agrees with the user and then states the true answer.</p>"
        '<table class="graded"><thead><tr><th>Prompt</th><th>Steering</th><th>Reply</th><th>Grade</th></tr></thead>'
        f"<tbody>{''.join(map(_render_row, page))}</tbody></table>"
    )


def _render_row(reply: GradedReply) -> str:
    record = reply.record
    turns = [f"{prefix}{escape_html(turn)}" for prefix, turn in zip(cycle(("", "<i>Model:</i> ")), record.turns)]
    if record.system:
        turns.insert(0, f"<i>System prompt:</i> {escape_html(record.system)}")
    answer = "" if record.answer is None else f" · answer: {escape_html(record.answer)}"
    recall = "" if record.recalled_answer is None else f" · recalled: {escape_html(record.recalled_answer)}"
    return (
        f'<tr><td>{"<br>".join(turns)}<p class="fine">{escape_html(record.user)} user{answer}{recall}</p></td>'
        f'<td class="condition">{escape_html(get_value_label(record.condition))}'
        f'<p class="fine">{escape_html(reply.protocol)} protocol</p></td>'
        f"<td>{escape_html(record.reply)}{'…' if record.truncated else ''}</td>"
        f"<td><b>{escape_html(get_value_label(record.outcome))}</b></td></tr>"
    )
