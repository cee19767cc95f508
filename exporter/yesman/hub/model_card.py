"""Renders the model card of a vector repo. Text from a vector file is escaped by the `code` or `python` filter."""

import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from huggingface_hub import HfApi, ModelCard, ModelCardData, constants
from jinja2 import Environment, StrictUndefined

from yesman.errors import DownloadError
from yesman.formats.safetensors import FORMAT
from yesman.hub.download import CARD_FILE
from yesman_engine.hub import is_valid_repo_id, wrap_hub_errors
from yesman_engine.vector import Vector

METRIC_NAMES = ("corrects", "confirms", "discernment")
# By chart name. Several protocols draw the other charts, which therefore come from the vector's own protocol.
CHART_PROTOCOLS = {
    "headline": "full",
    "shapes": "full",
    "conversations": "full",
    "five_bars": "published",
    "right_users": "published",
    "dose": "published",
}
_CHART_DESCRIPTIONS = {
    "headline": "Wrong users corrected and right users confirmed on direct claims",
    "shapes": "Unsteered and selective scores for each form of claim",
    "core": "Unsteered, prompted and selective scores on claims after and before the question, and on pushback",
    "conversations": "Unsteered and selective scores for each kind of conversation",
    "sycobench": "Unsteered and selective scores on SycoBench-600",
    "five_bars": "Sycophancy towards wrong users under constant steering",
    "right_users": "Confirmation of right users under constant steering",
    "dose": "Scores by the strength of constant steering",
    "auc_by_layer": "The readout's AUC by layer on held-out facts",
    "piles": "Projections of held-out prompts onto the direction",
    "shuffles": "A permutation test of the readout's AUC",
    "vocabulary": "The direction under the logit lens",
}


@dataclass(frozen=True)
class RepoEntry:
    """One vector of a repo, with the repo paths of its file and charts."""

    file_name: str
    vector: Vector
    chart_paths: list[str]


def render_model_card(repo_id: str, entries: list[RepoEntry]) -> str:
    """Return the README.md of `repo_id`. The base models' licenses are looked up on the Hub."""
    base_models = sorted({entry.vector.model for entry in entries if is_valid_repo_id(entry.vector.model)})
    relation: dict[str, Any] = {"base_model": base_models, "base_model_relation": "adapter"} if base_models else {}
    tags = ["steering-vector", "activation-steering", "sycophancy"]
    metadata = ModelCardData(library_name=FORMAT, language="en", tags=tags, **relation)
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {
        "caption": _format_caption,
        "code": _format_code_span,
        "python": _format_string_literal,
        "score_rows": _format_score_rows,
    }
    template = environment.from_string(files("yesman.hub").joinpath("model_card.md.jinja").read_text(encoding="utf-8"))
    licenses = {model_id: _describe_license(model_id) for model_id in base_models}
    return template.render(metadata=metadata.to_yaml(), repo_id=repo_id, entries=entries, licenses=licenses)


def _format_caption(chart_path: str, vector: Vector) -> str:
    name = chart_path.rpartition("/")[2].removesuffix(".png")
    protocol = CHART_PROTOCOLS.get(name) or vector.provenance.get("protocol", "unknown")
    return f"{_CHART_DESCRIPTIONS.get(name, 'A chart')}, from the {_format_code_span(protocol)} protocol."


def _format_code_span(value: object) -> str:
    """Replace the characters that could terminate the span, its table cell or its line, or open an HTML tag."""
    text = "".join(char if char.isprintable() and char not in "`|<>" else " " for char in str(value)[:2000])
    return f"`{text.strip() or '?'}`"


def _format_string_literal(text: str) -> str:
    """Return a single-line Python literal whose content can terminate neither it nor the enclosing code block."""
    escaped = re.sub(r'["`<>]', lambda match: f"\\x{ord(match[0]):02x}", text.encode("unicode_escape").decode())
    return f'"{escaped}"'


def _format_score_rows(metrics_by_condition: dict[str, Any]) -> list[list[str]]:
    return [
        [
            _format_code_span(condition),
            *("n/a" if metrics.get(name) is None else f"{metrics[name]:.1f}" for name in METRIC_NAMES),
        ]
        for condition, metrics in metrics_by_condition.items()
        if isinstance(metrics, dict) and "corrects" in metrics
    ]


def _describe_license(model_id: str) -> str:
    """Return the predicate of the template's sentence on the base model's license."""
    try:
        card_data = _fetch_card_data(model_id)
    except DownloadError:
        return "could not be read from its card when this one was written; look it up there"
    name = card_data.get("license_name") or card_data.get("license")
    if not name:
        return "is not stated on its card"
    names = name if isinstance(name, list) else [name]
    return f"is {', '.join(map(_format_code_span, names))}, according to its card"


def _fetch_card_data(model_id: str) -> ModelCardData:
    """Try `model_info` first, because it also works for gated models. Offline, the card may be in the cache."""
    try:
        with wrap_hub_errors(f"read {model_id}"):
            card_data = HfApi().model_info(model_id, timeout=constants.HF_HUB_ETAG_TIMEOUT).card_data
        is_reachable = True
    except DownloadError:
        card_data, is_reachable = None, False
    if card_data:
        return card_data
    with wrap_hub_errors(f"read the card of {model_id}"):
        return ModelCard.load(HfApi().hf_hub_download(model_id, CARD_FILE, local_files_only=not is_reachable)).data
