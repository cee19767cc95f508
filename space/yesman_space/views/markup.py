"""HTML escaping, and the elements that several views share."""

import html

from yesman_space.model_manager import LoadState, LoadStatus

# Gradio's HTML component evaluates a JavaScript template, so the characters of its syntax are escaped as well.
_TEMPLATE_ESCAPES = {ord(character): f"&#{ord(character)};" for character in "${}`\\"}


def escape_html(value: object) -> str:
    """Escape `value` for use as text or as an attribute in a `gr.HTML` component."""
    return html.escape(str(value)).translate(_TEMPLATE_ESCAPES)


def get_short_model_name(model_name: str) -> str:
    """Return the last component of a Hub id or path."""
    return model_name.replace("\\", "/").rstrip("/").rpartition("/")[2]


def render_notice(message: str) -> str:
    return f'<p class="notice" role="status">{escape_html(message)}</p>'


def render_status(model_name: str, status: LoadStatus) -> str:
    """Render the model's loading status, with a progress bar while it is starting."""
    name, message = f"<b>{escape_html(get_short_model_name(model_name))}</b>", escape_html(status.message)
    if status.state == LoadState.READY:
        return f'<p class="status ready">● Live on {name}</p>'
    if status.state == LoadState.FAILED:
        return f'<p class="notice problem status failed" role="alert">{name} is not running. {message}</p>'
    value = "" if status.fraction is None else f' value="{status.fraction:.3f}"'
    return f'<p class="notice status" role="status">{name} · {message}<progress{value}></progress></p>'
