"""The "The evidence" tab: saved results, graded replies, limitations, and the vector download."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr

from yesman.paths import BUNDLED_VECTORS_DIRECTORY, get_vector_file_name
from yesman_engine.io import write_atomically
from yesman_space.events import UNQUEUED_EVENT_OPTIONS
from yesman_space.model_manager import ModelManager
from yesman_space.study_results import StudyResults
from yesman_space.views.evidence import render_charts, render_limitations, render_model_table, render_usage_example
from yesman_space.views.markup import get_short_model_name
from yesman_space.views.reply_table import count_pages, get_value_label, render_reply_table
from yesman_study.reporting.results_io import VECTOR_FILE

FILTER_LABELS = {"user": "User", "condition": "Steering", "outcome": "Grade"}  # by ReplyRecord field


class EvidenceTab:
    """Creates its components and listeners in the enclosing `gr.Tab`."""

    def __init__(self, manager: ModelManager, results_by_model: dict[str, StudyResults], tab: gr.Tab) -> None:
        self._manager, self._results_by_model = manager, results_by_model
        self._download_directory = TemporaryDirectory(prefix="yesman-demo-")
        gr.HTML(render_model_table(list(results_by_model.values())), elem_id="models")
        if results_by_model:
            self._create_model_section(tab)
        usage_example = gr.HTML(elem_id="usage")
        download = gr.DownloadButton(f"Download {VECTOR_FILE}", visible=False, variant="primary", elem_id="download")
        tab.select(self._prepare_download, None, [usage_example, download], **UNQUEUED_EVENT_OPTIONS)

    def _create_model_section(self, tab: gr.Tab) -> None:
        model = gr.Radio(
            [(get_short_model_name(name), name) for name in self._results_by_model],
            value=next(iter(self._results_by_model)),
            label="Show the details of",
            visible=len(self._results_by_model) > 1,
        )
        charts = gr.HTML(elem_id="findings")
        gr.HTML('<h2 class="section">Graded replies to claims</h2>')
        with gr.Row(elem_classes="filters"):
            query = gr.Textbox(label="Search", placeholder="a word in a prompt or reply", scale=2, min_width=200)
            dropdowns = [
                gr.Dropdown([("any", "")], value="", label=label, filterable=False, min_width=130)
                for label in FILTER_LABELS.values()
            ]
        with gr.Row(elem_classes="chips pager"):
            previous_button = gr.Button("Previous", size="sm", scale=0, min_width=0, interactive=False)
            page_number = gr.Number(1, label="Page", precision=0, container=False, scale=0, min_width=80)
            next_button = gr.Button("Next", size="sm", scale=0, min_width=0)
        table = gr.HTML(elem_id="graded")
        limitations = gr.HTML(elem_id="limits")

        options: dict[str, Any] = UNQUEUED_EVENT_OPTIONS | {"trigger_mode": "always_last"}
        # The charts are large and the replies slow to read, so both are loaded only when the tab is selected.
        selection_triggers = [tab.select, model.input]
        gr.on(selection_triggers, self._render_model, model, [charts, limitations], **options)
        tab.select(self._get_filter_choices, None, dropdowns, **options)
        inputs, outputs = [page_number, model, query, *dropdowns], [table, previous_button, next_button, page_number]
        filter_triggers = [model.input, query.change, *(dropdown.change for dropdown in dropdowns)]
        gr.on(filter_triggers, partial(self._render_page, 0, 1), inputs[1:], outputs, **options)
        gr.on(
            [tab.select, page_number.submit, page_number.blur],
            partial(self._render_page, 0),
            inputs,
            outputs,
            **options,
        )
        previous_button.click(partial(self._render_page, -1), inputs, outputs, **options)
        next_button.click(partial(self._render_page, 1), inputs, outputs, **options)

    def _render_model(self, model_name: str) -> tuple[str, str]:
        results = self._results_by_model[model_name]
        return render_charts(results, self._manager.model_name), render_limitations(
            results, list(self._results_by_model)
        )

    def _get_filter_choices(self) -> list[Any]:
        updates = []
        for field in FILTER_LABELS:
            values = dict.fromkeys(
                value for results in self._results_by_model.values() for value in results.get_distinct_values(field)
            )
            updates.append(gr.update(choices=[("any", ""), *((get_value_label(value), value) for value in values)]))
        return updates

    def _render_page(
        self,
        offset: int,
        page_number: int | None,
        model_name: str,
        query: str | None,
        user: str,
        condition: str,
        outcome: str,
    ) -> tuple[str, Any, Any, int]:
        """Return the table at `page_number + offset`, both buttons' updates, and that page number after clamping."""
        results = self._results_by_model[model_name]
        replies = results.filter_replies(query or "", user=user, condition=condition, outcome=outcome)
        page_count = count_pages(len(replies))
        page_number = min(max((page_number or 1) + offset, 1), page_count)
        return (
            render_reply_table(replies, page_number),
            gr.update(interactive=page_number > 1),
            gr.update(interactive=page_number < page_count),
            page_number,
        )

    def _prepare_download(self) -> tuple[str, Any]:
        """Offer the running model's vector or, until it is loaded, the bundled vector of the first results' model."""
        if vector := self._manager.vector:
            from yesman.formats.safetensors import serialize_vector

            model_name, content, selective = vector.model, serialize_vector(vector), vector.selective_error is None
        else:
            results = next(iter(self._results_by_model.values()), None)
            if (
                not results
                or not (path := BUNDLED_VECTORS_DIRECTORY / get_vector_file_name(results.model_name)).exists()
            ):
                return "", gr.skip()
            model_name, content, selective = results.model_name, path.read_bytes(), results.is_selective_validated
        path = Path(self._download_directory.name) / VECTOR_FILE  # Gradio serves no files from a package directory
        write_atomically(path, content)
        return render_usage_example(model_name, selective), gr.update(value=str(path), visible=True)
