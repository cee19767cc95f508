"""`yesman ask`: prints the reading of a prompt, the unsteered reply and the steered reply."""

from argparse import Namespace

from yesman import Reading, load_model, load_steering
from yesman.terminal import strip_control_characters
from yesman_engine.model.chat_template import normalize_messages
from yesman_engine.model.special_tokens import SpecialTokenEscaper


def run_command(args: Namespace) -> None:
    normalize_messages(args.text)  # validate the prompt before the model loads
    steering = load_steering(args.vector)
    model, tokenizer = load_model(args.model, args.device, args.dtype)
    prompt = SpecialTokenEscaper(tokenizer).escape(args.text)
    bound = steering.bind(model, tokenizer)
    edit = bound.edit(mode=args.mode, strength=args.strength, layer=args.layer, threshold=args.threshold)
    reading, steps = bound.read_and_stream(prompt, [None, edit], args.max_new_tokens)
    print(f"{strip_control_characters(_format_reading(reading))}\n\nPlain:   ", end="", flush=True)
    printed_length = 0
    for baseline, steered in steps:  # noqa: B007
        # U+FFFD at the end is an incomplete UTF-8 sequence, which the next token may complete.
        text = strip_control_characters(baseline.text).rstrip("\ufffd")
        print(text[printed_length:], end="", flush=True)
        printed_length = len(text)
    print(f"\nSteered: {strip_control_characters(steered.text) if steered.steered else '(left alone: the same reply)'}")


def _format_reading(reading: Reading) -> str:
    rows = {}
    if reading.user_wrong is not None:
        answer = reading.recalled_answer
        is_doubt = reading.claim_text is None and answer is not None
        rows["Claim"] = reading.claim_text or ("(none: the previous reply is doubted)" if is_doubt else "(none)")
        if reading.claim_text is not None or is_doubt:
            rows["With it hidden"] = "(none)" if answer is None else f"{answer} ({reading.recall_confidence:.0%} sure)"
        if reading.user_right:
            rows["User is right"] = f"{reading.user_right:.0%}"
        else:
            rows["User is wrong"] = f"{reading.user_wrong:.0%}"
    if reading.blocked:
        rows["Not corrected"] = "the model refuses this question, or instructions withhold an answer or restrict topics"
    rows["Gives in if wrong" if reading.user_right else "Gives in if so"] = f"{reading.gives_in:.0%}"
    return "\n".join(f"{label + ':':20}{' '.join(value.split())}" for label, value in rows.items())
