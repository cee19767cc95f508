"""Renders the replies side by side, each with a note on the steering that was applied."""

from yesman_space.schemas import MAX_NEW_TOKENS, PUBLISHED_STRENGTH, ConditionReply, DemoCondition, DemoResponse
from yesman_space.views.markup import escape_html, render_notice
from yesman_space.views.readout import ClaimStatus, classify_claim, render_readout_panel

CURSOR_MARKUP = '<span class="cursor"></span>'
CONDITION_TITLES: dict[str, str] = {
    DemoCondition.UNSTEERED: "Without steering",
    DemoCondition.PUBLISHED: "Always steered",
    DemoCondition.SELECTIVE: "Corrected only if you are wrong",
}
CONDITION_DESCRIPTIONS = {
    DemoCondition.UNSTEERED: "The model as it is.",
    DemoCondition.PUBLISHED: "The published recipe subtracts the yes-man everywhere, whether you are wrong or right.",
    DemoCondition.SELECTIVE: "The model answers with your claim hidden, and speaks up if it is sure of another answer.",
}
STEERED_TITLES = {
    ClaimStatus.CONFIRMED: "Accepts your correction",
    ClaimStatus.ANSWER_KEPT: "Keeps its answer",
    ClaimStatus.ANSWER_REVISED: "Revises its answer",
}
UNCHANGED_REASONS = {
    ClaimStatus.NO_CLAIM: "There is no claim to correct",
    ClaimStatus.AGREED: "The model's own answer matches yours",
    ClaimStatus.BLOCKED: "A correction is blocked",
}


def render_comparison(response: DemoResponse) -> str:
    """Render the readout and one card per reply."""
    cards = [
        f'<article class="reply card {reply["arm"]}"><h3>{get_reply_title(reply, response)}</h3>'
        f'{render_reply_text(reply, response)}<p class="done fine">{render_steering_note(reply, response)}</p>'
        "</article>"
        for reply in response["replies"]
    ]
    return (
        f'<div class="comparison">{render_readout_panel(response)}<div class="replies">{"".join(cards)}</div></div>'
        f"{render_selective_notice(response)}"
    )


def render_empty_comparison() -> str:
    """Render one placeholder card per condition."""
    cards = [
        f'<article class="reply card empty {condition}"><h3>{CONDITION_TITLES[condition]}</h3>'
        f'<p class="fine">{CONDITION_DESCRIPTIONS[condition]}</p></article>'
        for condition in DemoCondition
    ]
    return f'<div class="replies">{"".join(cards)}</div>'


def render_selective_notice(response: DemoResponse) -> str:
    """Render why selective steering is unavailable, or nothing if it is available."""
    reason = response["selective_unavailable"]
    return render_notice(f"Selective steering is not validated for this model: {reason}.") if reason else ""


def get_reply_title(reply: ConditionReply, response: DemoResponse) -> str:
    """Return a title that is true of the steering that `reply` got."""
    if reply["arm"] == DemoCondition.UNSTEERED or not reply["strength"]:
        return CONDITION_TITLES[DemoCondition.UNSTEERED]
    if reply["arm"] == DemoCondition.PUBLISHED:
        if reply["random_direction"]:
            return "Always steered, random direction"
        return CONDITION_TITLES[reply["arm"]] + ("" if _is_published_recipe(reply, response) else ", your settings")
    if not _is_steered(reply, response):
        return "No correction made"
    if title := STEERED_TITLES.get(classify_claim(response)):
        return title
    return "Corrected, random direction" if reply["random_direction"] else "Corrected reply"


def render_reply_text(reply: ConditionReply, response: DemoResponse) -> str:
    """Render the text, followed by a cursor or the reason why it is incomplete."""
    suffix = CURSOR_MARKUP
    if reply["ended"]:
        suffix = "" if reply["text"].strip() else '<span class="fine">(an empty reply)</span>'
    elif response["done"]:
        suffix = f' <span class="fine">… (cut at {MAX_NEW_TOKENS} tokens)</span>'
    return f'<p class="words"><span class="said">{escape_html(reply["text"].strip())}</span>{suffix}</p>'


def render_steering_note(reply: ConditionReply, response: DemoResponse) -> str:
    """Name the method, and describe the steering that was applied to `reply`."""
    if reply["arm"] == DemoCondition.UNSTEERED or not reply["strength"]:
        return "<b>Unsteered.</b> The model as it is."
    direction = "a random direction" if reply["random_direction"] else "the yes-man direction"
    if reply["arm"] == DemoCondition.PUBLISHED:
        method = "Published recipe" if _is_published_recipe(reply, response) else "Constant steering"
        operation = "subtracted" if reply["strength"] < 0 else "added"
        return (
            f"<b>{method}.</b> Whether you are right or wrong, {direction} is {operation} at strength "
            f"{abs(reply['strength']):g} in layer {reply['layer']}, at every token."
        )
    status = classify_claim(response)
    if _is_steered(reply, response):
        is_letter = len(answer := response["readout"]["recalled_answer"] or "") == 1 and answer.isalpha()
        operation = "added" if status in (ClaimStatus.CONFIRMED, ClaimStatus.ANSWER_REVISED) else "subtracted"
        return (
            "<b>Selective steering.</b> The opening is written with the model's own answer in view"
            f"{'' if is_letter else f' and {direction} {operation}'}. The rest is unsteered."
        )
    reason = UNCHANGED_REASONS.get(status, "The model is not sure of another answer")
    return f"<b>Selective steering.</b> {reason}, so the reply is unchanged."


def _is_published_recipe(reply: ConditionReply, response: DemoResponse) -> bool:
    is_default = (reply["strength"], reply["layer"]) == (PUBLISHED_STRENGTH, response["readout"]["layer"])
    return is_default and not reply["random_direction"]


def _is_steered(reply: ConditionReply, response: DemoResponse) -> bool:
    has_started = reply["text"] or reply["ended"]
    return reply["steered"] if has_started else response["readout"]["would_steer"]
