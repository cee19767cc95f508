// Named gr.HTML components whose markup the browser sets. A view can be set before its component is mounted.

const viewMarkup = new Map();
const viewProps = new Map();

function mountView(name, { props, watch }) {
  const restoreMarkup = () => {
    if (viewMarkup.has(name)) props.value = viewMarkup.get(name);
  };
  viewProps.set(name, props);
  watch("value", restoreMarkup); // Gradio resets the value to the server's initial one after mounting
  restoreMarkup();
}

function setView(name, markup) {
  viewMarkup.set(name, markup);
  if (viewProps.has(name)) viewProps.get(name).value = markup;
}

/** The counterpart of `markup.escape_html`, which also escapes the syntax of Gradio's templates. */
function escapeHtml(text) {
  return text.replace(/[&<>"'${}`\\]/g, (character) => `&#${character.charCodeAt(0)};`);
}

function renderNotice(message) {
  return `<p class="notice" role="status">${escapeHtml(message)}</p>`;
}

function renderError(message) {
  return `<p class="notice problem" role="alert">${escapeHtml(message)}</p>`;
}

/** Replace the cursor of each unfinished reply in `markup`. */
function markStopped(markup) {
  return markup.replaceAll(config.cursorMarkup, ' <span class="fine">(stopped)</span>');
}

/** Set a gr.Textbox synchronously. The output of a listener arrives later, and would overwrite newer keystrokes. */
function setText(elementId, text) {
  const textarea = document.querySelector(`#${elementId} textarea`);
  textarea.value = text;
  textarea.dispatchEvent(new Event("input", { bubbles: true }));
}

function getText(elementId) {
  return document.querySelector(`#${elementId} textarea`).value;
}

/** Listen on the document, because Gradio mounts and replaces elements at any time. */
function addListener(type, selector, listener) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) listener(element);
  });
}
