// The "Chat" tab. The browser owns the chat, and sends its history with each message.

const STORAGE_KEY = "yesman-chat-v1";
// sessionStorage keeps each browser tab's own chat. localStorage gives a new browser tab the latest one.
const STORAGE_NAMES = ["sessionStorage", "localStorage"];

function isValidChat(chat) {
  const areStrings = (...values) => values.every((value) => typeof value === "string");
  return (
    Array.isArray(chat?.turns) &&
    chat.turns.every((turn) => areStrings(turn?.message, turn?.reply, turn?.markup)) &&
    areStrings(chat.draft, chat.systemPrompt) &&
    config.conditions.includes(chat.condition)
  );
}

function loadChat() {
  for (const name of STORAGE_NAMES) {
    try {
      const chat = JSON.parse(window[name].getItem(STORAGE_KEY));
      if (isValidChat(chat)) return chat;
    } catch (error) {
      console.warn(`Could not read the chat from ${name}.`, error);
    }
  }
  return { turns: [], draft: "", systemPrompt: "", condition: config.defaultCondition };
}

function saveChat(chat) {
  for (const name of STORAGE_NAMES) {
    try {
      window[name].setItem(STORAGE_KEY, JSON.stringify(chat));
    } catch (error) {
      console.warn(`Could not write the chat to ${name}.`, error);
    }
  }
}

function renderPendingTurn(message, note) {
  return (
    `<div class="turn user pending-turn"><p class="message">${escapeHtml(message)}</p>` +
    `<p class="fine" role="status">${escapeHtml(note)}</p></div>`
  );
}

class ChatController {
  channel = new JobChannel(
    (frame) => this.#showFrame(frame),
    (message) => this.#interruptJob(renderError(message)),
  );
  #chat = loadChat();
  #requests = []; // sent and not finished: the first is running, and the others wait for it
  #frame = null; // the latest of the running request

  constructor() {
    addListener("input", "#turn textarea", ({ value }) => this.#updateInputs({ draft: value }));
    addListener("input", "#chat-system-prompt textarea", ({ value }) => this.#updateInputs({ systemPrompt: value }));
    this.#renderTranscript();
  }

  getInputValues() {
    return [this.#chat.draft, this.#chat.condition, this.#chat.systemPrompt];
  }

  setCondition(condition) {
    this.#updateInputs({ condition });
  }

  sendMessage(condition, systemPrompt) {
    const message = getText("turn");
    if (!message.trim()) return;
    this.#requests.push({ message, conditions: [condition], system_prompt: systemPrompt ?? "" });
    setText("turn", "");
    this.#advanceQueue();
  }

  stopJob() {
    if (!this.channel.isRunning) return;
    this.channel.cancelJob();
    this.#interruptJob(renderNotice("Stopped."));
  }

  clearChat() {
    this.channel.cancelJob();
    this.#chat.turns = [];
    this.#requests = [];
    this.#frame = null;
    this.#advanceQueue();
  }

  #updateInputs(values) {
    Object.assign(this.#chat, values);
    saveChat(this.#getInterruptedChat());
  }

  #showFrame(frame) {
    this.#frame = frame.done ? null : frame;
    if (frame.done) {
      this.#chat.turns.push({ message: this.#requests.shift().message, reply: frame.text, markup: frame.markup });
    }
    this.#advanceQueue();
  }

  #advanceQueue() {
    if (this.#requests.length && !this.channel.isRunning) {
      const history = this.#chat.turns.flatMap((turn) => [turn.message, turn.reply]);
      this.channel.startJob({ ...this.#requests[0], history });
    }
    saveChat(this.#getInterruptedChat());
    this.#renderTranscript();
  }

  /** The chat after an interruption or a reload: a partial reply is kept, and unanswered messages join the draft. */
  #getInterruptedChat() {
    const turns = [...this.#chat.turns];
    const messages = this.#requests.map((request) => request.message);
    if (this.#frame?.text.trim()) {
      turns.push({ message: messages.shift(), reply: this.#frame.text, markup: markStopped(this.#frame.markup) });
    }
    return { ...this.#chat, turns, draft: [...messages, this.#chat.draft].filter(Boolean).join("\n") };
  }

  #interruptJob(notice) {
    this.#chat = this.#getInterruptedChat();
    this.#requests = [];
    this.#frame = null;
    setText("turn", this.#chat.draft); // its input event saves the chat
    this.#renderTranscript(notice);
  }

  #renderTranscript(notice = "") {
    const pendingTurns = this.#requests.map(({ message }, index) => {
      if (index) return renderPendingTurn(message, "Waiting for the reply above.");
      return this.#frame?.markup ?? renderPendingTurn(message, config.messages.pending);
    });
    const body =
      [...this.#chat.turns.map((turn) => turn.markup), ...pendingTurns].join("") ||
      `<p class="invitation">${escapeHtml(config.messages.chatPlaceholder)}</p>`;
    const state = this.#requests.length ? "running" : "finished";
    setView("transcript", `<div class="transcript card ${state}" tabindex="0"><div>${body}</div></div>${notice}`);
  }
}

const chat = new ChatController();
