// The "Try it" tab.

/** Whether `text` keeps at least half of `original`, counted from both of its ends. */
function isEditOf(original, text) {
  const maxLength = Math.min(original.length, text.length);
  let prefixLength = 0;
  let suffixLength = 0;
  while (prefixLength < maxLength && original[prefixLength] === text[prefixLength]) prefixLength++;
  while (prefixLength + suffixLength < maxLength && original.at(-1 - suffixLength) === text.at(-1 - suffixLength)) {
    suffixLength++;
  }
  return 2 * (prefixLength + suffixLength) >= original.length;
}

class CompareController {
  channel = new JobChannel(
    (frame) => this.#showFrame(frame),
    (message) => this.#showInterruption(renderError(message)),
  );
  #example = null; // supplies the earlier turns and the system prompt, until its message is replaced
  #frame = null;

  constructor() {
    addListener("input", "#message textarea", ({ value }) => {
      if (this.#example && !isEditOf(this.#example.message, value)) this.#setExample(null);
    });
    addListener("input", "#system-prompt textarea", () => {
      if (this.#example?.system_prompt) this.#setExample({ ...this.#example, system_prompt: "" });
    });
    addListener("click", "#remove-context", () => this.#setExample(null));
  }

  submitExample(name, ...settings) {
    setText("message", config.examples[name].message);
    this.#setExample(config.examples[name]);
    this.submitMessage(...settings);
  }

  submitMessage(systemPrompt, strength, layer, randomDirection) {
    const message = getText("message");
    this.channel.cancelJob();
    this.#frame = null;
    if (!message.trim()) {
      this.#showInterruption(renderError(config.messages.empty));
      return;
    }
    this.#setResult("running", renderNotice(config.messages.pending) + config.emptyComparisonMarkup);
    this.channel.startJob({
      message,
      history: this.#example?.history ?? [],
      system_prompt: this.#example?.system_prompt || (systemPrompt ?? ""),
      strength,
      layer: /^\d+$/.test(layer) ? Number(layer) : null,
      random_direction: randomDirection,
    });
    // "Ask again" is below the result, which is outside the viewport on a phone.
    const composer = document.querySelector("#message");
    if (composer.getBoundingClientRect().bottom < 0) composer.scrollIntoView();
  }

  stopJob() {
    if (!this.channel.isRunning) return;
    this.channel.cancelJob();
    this.#showInterruption(renderNotice("Stopped."));
  }

  #showFrame(frame) {
    this.#frame = frame;
    this.#setResult(frame.done ? "finished" : "running", frame.markup);
  }

  #showInterruption(notice) {
    const replies = this.#frame?.text.trim() ? markStopped(this.#frame.markup) : config.emptyComparisonMarkup;
    this.#setResult("stopped", notice + replies);
  }

  #setResult(state, markup) {
    setView("result", `<div class="${state}">${markup}</div>`);
  }

  #setExample(example) {
    this.#example = example;
    const lines = (example?.history ?? []).map((text, index) => [index % 2 ? "Model" : "You", text]);
    if (example?.system_prompt) lines.unshift(["System prompt", example.system_prompt]);
    const paragraphs = lines.map(([speaker, text]) => `<p><b>${speaker}:</b> ${escapeHtml(text)}</p>`).join("");
    setView(
      "context",
      paragraphs &&
        `<div class="earlier"><div><p class="eyebrow">Earlier in this chat</p>${paragraphs}</div>` +
          '<button id="remove-context" class="small-button">Remove</button></div>',
    );
  }
}

const compare = new CompareController();
