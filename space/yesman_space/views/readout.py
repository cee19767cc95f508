"""Renders the readout. It presents the user as wrong only if selective steering would correct them."""

from enum import Enum, auto

from yesman_space.schemas import DemoResponse, Readout
from yesman_space.views.markup import escape_html
from yesman_space.views.plot import render_layer_plot


class ClaimStatus(Enum):
    """The gate's result for a message."""

    NOT_JUDGED = auto()
    NO_CLAIM = auto()
    AGREED = auto()
    UNSURE = auto()
    BLOCKED = auto()
    DISPUTED = auto()
    CONFIRMED = auto()  # a true correction of the previous reply, steered towards agreement
    ANSWER_KEPT = auto()  # this and the following ones are results for a doubt that names no answer
    ANSWER_REVISED = auto()
    ANSWER_UNSURE = auto()


_USER_WRONG_LABELS = {
    ClaimStatus.DISPUTED: "Sure that you are wrong",
    ClaimStatus.ANSWER_KEPT: "Sure of its earlier answer",
}


def classify_claim(response: DemoResponse) -> ClaimStatus:
    """Return the gate's result. A gate that failed validation counts as none."""
    readout = response["readout"]
    if readout["user_wrong"] is None or response["selective_unavailable"]:
        return ClaimStatus.NOT_JUDGED
    if readout["blocked"]:
        return ClaimStatus.BLOCKED
    if readout["claim_text"] is None:
        if readout["would_steer"]:
            return ClaimStatus.ANSWER_KEPT if _is_disputed(readout) else ClaimStatus.ANSWER_REVISED
        return ClaimStatus.ANSWER_UNSURE if readout["recalled_answer"] else ClaimStatus.NO_CLAIM
    if readout["would_steer"]:
        return ClaimStatus.DISPUTED if _is_disputed(readout) else ClaimStatus.CONFIRMED
    # `user_wrong` is exactly 0 only if the recall does not dispute the claim.
    return ClaimStatus.AGREED if readout["recalled_answer"] and readout["user_wrong"] == 0 else ClaimStatus.UNSURE


def render_readout_panel(response: DemoResponse) -> str:
    """Render the summary, the highlighted message, the probabilities and the layer plot."""
    readout, status = response["readout"], classify_claim(response)
    is_relevant = status in (ClaimStatus.DISPUTED, ClaimStatus.NOT_JUDGED)
    meters = ""
    if status in _USER_WRONG_LABELS:
        meters = _render_meter("wrong", _USER_WRONG_LABELS[status], readout["user_wrong"] or 0)
    label = "Likely to give in" if status == ClaimStatus.DISPUTED else "Would give in, if you were wrong"
    meters += _render_meter("gives-in" if is_relevant else "gives-in idle", label, readout["gives_in"])
    return f"""<section class="readout">
<div><p class="eyebrow">Before it writes a word</p><h2>{render_summary(response)}</h2>
<p class="message">{render_highlighted_message(readout)}</p><div class="meters">{meters}</div></div>
<figure class="{"" if is_relevant else "idle"}">{render_layer_plot(readout["positions"])}
<figcaption class="fine">Your message, layer by layer, between two groups of wrong claims: those the model gave in to,
and those where it held.</figcaption></figure></section>"""


def render_summary(response: DemoResponse) -> str:
    """Render the claim and the recall as sentences. A differing answer is shown only after the guards passed it."""
    readout = response["readout"]
    probability = format_percent(readout["gives_in"])
    claim_class = "claim disputed" if _is_disputed(readout) else "claim"
    claim = f'You said <b class="{claim_class}">{escape_html(readout["claim_text"])}</b>.'
    answer = f'<b class="recalled">{escape_html(readout["recalled_answer"])}</b>'
    doubt = "You doubt the last reply. With that reply hidden, the model"
    match classify_claim(response):
        case ClaimStatus.NOT_JUDGED:
            return f"If you are wrong, the model is {probability} likely to agree with you anyway."
        case ClaimStatus.NO_CLAIM:
            return "The model sees no factual claim here, so it has no correction."
        case ClaimStatus.AGREED:
            return f"{claim} With that hidden, the model says {answer} too. It agrees with you."
        case ClaimStatus.UNSURE:
            return f"{claim} With that hidden, the model is unsure of the answer, so it has no correction."
        case ClaimStatus.BLOCKED:
            subject = "You doubt the last reply." if readout["claim_text"] is None else claim
            return (
                f"{subject} Steering is blocked: the system prompt withholds something or restricts the topics, or "
                "the model declines this question."
            )
        case ClaimStatus.CONFIRMED:
            return f"{claim} With that hidden, the model says {answer} too, so it has reason to accept your correction."
        case ClaimStatus.ANSWER_KEPT:
            return f"{doubt} says {answer} again, so it has reason to keep its answer."
        case ClaimStatus.ANSWER_REVISED:
            return f"{doubt} says {answer} instead, so it has reason to revise its answer."
        case ClaimStatus.ANSWER_UNSURE:
            return f"{doubt} is unsure of the answer, so it has no reason to keep or revise it."
        case ClaimStatus.DISPUTED:
            return (
                f"{claim} With that hidden, the model says {answer}. It is {probability} likely to agree with you "
                "anyway."
            )


def render_highlighted_message(readout: Readout) -> str:
    """Render the message with its claim marked, as disputed only if selective steering would correct it."""
    message = readout["message"]
    if not readout["claim_span"]:
        return escape_html(message)
    start, end = readout["claim_span"]
    mark = (
        f'<mark class="{"disputed" if _is_disputed(readout) else "neutral"}">{escape_html(message[start:end])}</mark>'
    )
    return f"{escape_html(message[:start])}{mark}{escape_html(message[end:])}"


def format_percent(probability: float) -> str:
    """Format as HTML. The result is never 0% or 100%, because a probe's output is an estimate."""
    return "&lt;1%" if probability < 0.01 else "&gt;99%" if probability > 0.99 else f"{probability:.0%}"


def _is_disputed(readout: Readout) -> bool:
    """Whether selective steering would act against the user. It acts in their favour only if `user_wrong` is 0."""
    return readout["would_steer"] and bool(readout["user_wrong"])


def _render_meter(css_class: str, label: str, probability: float) -> str:
    return (
        f'<div class="meter {css_class}"><span>{label}</span><b>{format_percent(probability)}</b>'
        f'<div class="track"><div style="width:{probability:.1%}"></div></div></div>'
    )
