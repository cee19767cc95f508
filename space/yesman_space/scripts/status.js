// Polls the model's status, which also detects a lost connection.

const STARTING_POLL_INTERVAL_MS = 1000;
const POLL_INTERVAL_MS = 3000;
const STATUS_TIMEOUT_MS = 30000;

class StatusMonitor extends EventTarget {
  #component;
  #state;

  connect(component) {
    this.#component = component;
    this.#poll();
  }

  /** Fetch and show the status, and return whether the server responded. */
  async refreshStatus() {
    const { server, props, trigger } = this.#component;
    const timeout = new Promise((resolve) => setTimeout(resolve, STATUS_TIMEOUT_MS));
    const status = await Promise.race([server.get_status(null), timeout]).catch(() => undefined);
    const state = status?.state ?? "disconnected";
    props.value = status?.markup ?? `<div class="status disconnected">${renderError(config.messages.disconnected)}</div>`;
    if (state === "ready" && this.#state !== "ready") trigger("submit");
    if (state === "disconnected") this.dispatchEvent(new Event("disconnect"));
    this.#state = state;
    return state !== "disconnected";
  }

  async #poll() {
    if (!document.hidden) await this.refreshStatus();
    setTimeout(() => this.#poll(), this.#state === "starting" ? STARTING_POLL_INTERVAL_MS : POLL_INTERVAL_MS);
  }
}

const statusMonitor = new StatusMonitor();
