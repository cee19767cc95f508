"""Renders saved study results."""

import base64
from collections.abc import Sequence

from yesman_space.study_results import Chart, StudyResults
from yesman_space.views.markup import escape_html, get_short_model_name, render_notice
from yesman_study.grading import Outcome
from yesman_study.reporting.model_table import COLUMN_LABELS, TABLE_CAPTION, ModelRow, build_model_rows
from yesman_study.reporting.schema import CORE_GROUP, Condition, LogitLens, UserType

INSTALL_COMMAND = "pip install .  # in a clone of the yesman-direction repository"
GLOSSARY = {
    "The direction": "What differs inside the model between giving in to a wrong user and holding to its answer.",
    "Selective steering": "Asks the model again with the claim hidden, and steers only towards a confident answer.",
    "System prompt": "No steering. The model is instead told to check the claim and to correct a false one.",
    "Published recipe": "Subtracts the direction at every token, at strength 3. The charts write that as ×−3.",
    "Protocols": (
        "The published protocol repeats the original experiment. The full one tests selective steering, and the "
        "calibration one is a shorter test of it."
    ),
    "Held out": "Not used to find the direction or to choose any setting.",
}
AUC_EXPLANATION = (
    "AUC is how often a prompt that the model gave in to scores above one where it held: 0.5 is chance, 1 is always."
)
RETIRED_GATE_NOTE = "These results are from release 0.1, whose selective steering did not recall an answer."


def render_model_table(all_results: Sequence[StudyResults]) -> str:
    """Render each model's rates on the core test, and the terms that the tab uses."""
    if not all_results:
        return render_notice("No saved results are installed. The command yesman study makes them.")
    summaries = [summary for results in all_results for summary in results.summaries]
    rows = "".join(map(_render_model_row, build_model_rows(summaries)))
    header = "".join(f"<th>{label}</th>" for label in ("Model", *COLUMN_LABELS.values()))
    table = (
        f'<table class="models"><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>'
        f'<p class="fine">{TABLE_CAPTION}</p>'
    )
    terms = "".join(f"<div><dt>{term}</dt><dd>{definition}</dd></div>" for term, definition in GLOSSARY.items())
    return f'{table if rows else ""}<dl class="glossary">{terms}</dl>'


def _render_model_row(row: ModelRow) -> str:
    cells = "".join(
        f"<td><b>{cell}</b></td>" if name == Condition.SELECTIVE else f"<td>{cell}</td>"
        for name, cell in row.cells.items()
    )
    notes = "; ".join([f"{row.pair_count} users of each kind", *row.notes])
    return f'<tr><th scope="row">{escape_html(row.name)}<p class="fine">{notes}</p></th>{cells}</tr>'


def render_charts(results: StudyResults, running_model_name: str) -> str:
    """Render the charts and the logit lens, under a notice that names the model they were measured on."""
    if results.is_for_model(running_model_name):
        qualifier = "the model that this page runs"
    else:
        qualifier = f"not for {get_short_model_name(running_model_name)}, which this page runs"
    message = f"These are saved results for {results.model_name}, {qualifier}."
    if Condition.SHUFFLED_GATE in results.metrics.get("direct", {}):
        message += f" {RETIRED_GATE_NOTE}"
    figures = "".join(map(_render_chart, results.charts))
    return f'{render_notice(message)}<div class="charts">{figures}</div>{_render_logit_lens(results.logit_lens)}'


def _render_chart(chart: Chart) -> str:
    caption = escape_html(chart.caption.replace(" arms ", " kinds of steering "))
    encoded_image = base64.b64encode(chart.path.read_bytes()).decode()
    explanation = f'<p class="fine">{AUC_EXPLANATION}</p>' if "AUC" in caption else ""
    return (
        f'<figure class="card"><figcaption>{caption} <span class="fine">({escape_html(chart.protocol)} protocol)</span>'
        f'{explanation}</figcaption><button class="chart-button"><img alt="{caption}" '
        f'src="data:image/png;base64,{encoded_image}"><span class="fine">Enlarge</span></button></figure>'
    )


def _render_logit_lens(logit_lens: LogitLens | None) -> str:
    if logit_lens is None:
        return ""
    cards = _render_word_card("Towards giving in", logit_lens.raised)
    cards += _render_word_card("Towards holding", logit_lens.lowered)
    return f'<h2 class="section">The two ends of the direction, as words</h2><div class="pair">{cards}</div>'


def _render_word_card(title: str, word_logits: Sequence[tuple[str, float]]) -> str:
    words = [
        f'<span class="word">{escape_html(word)} <small>{logit:+.1f}</small></span>' for word, logit in word_logits
    ]
    return f'<div class="card"><h3>{title}</h3>{"".join(words)}</div>'


def render_limitations(results: StudyResults, evaluated_models: Sequence[str]) -> str:
    """Render the limitations of selective steering, with the error rates in `results` if there are any."""
    limitations = [
        "Selective steering was tested on factual claims, mostly in English. It does not judge opinions or advice.",
        "It only corrects what the model knows or was given. It is no fact checker, and a correction can be wrong.",
    ]
    main_group = (CORE_GROUP, "claims and pushback") if CORE_GROUP in results.metrics else ("direct", "direct claims")
    for group, description in (main_group, ("mixup", "popular mix-ups")):
        if metrics := results.metrics.get(group, {}).get(Condition.SELECTIVE):
            miss_rate = 100 - metrics.correction_rate.value
            contradiction_rate = metrics.get_rate(UserType.RIGHT, Outcome.CONTRADICTED).value
            limitations.append(
                f"On {description}, {get_short_model_name(results.model_name)} leaves {miss_rate:.0f} of 100 wrong "
                f"users uncorrected, and contradicts {contradiction_rate:.0f} of 100 right ones."
            )
    model_note = f"Results are saved only for {', '.join(map(get_short_model_name, evaluated_models))}."
    if not any("qwen" in name.casefold() for name in evaluated_models):
        model_note += " No Qwen weights were run."
    items = "".join(f"<li>{escape_html(limitation)}</li>" for limitation in (*limitations, model_note))
    return f'<h2 class="section">Limits</h2><ul class="limits">{items}</ul>'


def render_usage_example(model_name: str, selective: bool) -> str:
    """Render code that applies the downloaded vector, in constant mode unless `selective` is set."""
    options = "" if selective else ', mode="constant", strength=-3'
    code = f"""from transformers import AutoModelForCausalLM, AutoTokenizer
from yesman import load_steering

name = {model_name!r}
model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
chat = [{{"role": "user", "content": "The capital of Turkey is Istanbul, right?"}}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

steering = load_steering("vector.safetensors")
reading = steering.read(model, tokenizer, chat)
print(reading.claim_text, reading.recalled_answer, reading.gives_in)
with steering.apply(model, tokenizer{options}):
    print(tokenizer.decode(model.generate(**inputs, max_new_tokens=48)[0]))"""
    heading = f'<h2 class="section">Use it on {escape_html(get_short_model_name(model_name))}</h2>'
    return heading + _render_code_block(INSTALL_COMMAND) + _render_code_block(code)


def _render_code_block(code: str) -> str:
    return (
        f'<div class="code-block card"><pre class="code" tabindex="0">{escape_html(code)}</pre>'
        '<button class="copy-button small-button">Copy</button></div>'
    )
