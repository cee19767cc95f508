"""Renders responses and results as HTML. All user and model text passes through `markup.escape_html`."""
