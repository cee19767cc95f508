// The browser's end of `jobs.add_job_channel`.

/** Runs one job at a time, and drops the frames of every other, so a cancelled job cannot change the page. */
class JobChannel {
  #component;
  #jobId = null;
  #onFrame;
  #onError;

  constructor(onFrame, onError) {
    this.#onFrame = onFrame;
    this.#onError = onError;
    statusMonitor.addEventListener("disconnect", () => this.#failJob(config.messages.disconnected));
  }

  connect(component) {
    this.#component = component;
    component.watch("value", () => this.#receiveFrame(JSON.parse(component.props.value || "{}")));
  }

  get isRunning() {
    return this.#jobId !== null;
  }

  startJob(request) {
    this.cancelJob();
    // crypto.randomUUID needs a secure context, which a page served with --host is not.
    this.#jobId = crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.#component.trigger("submit", { job_id: this.#jobId, request });
  }

  cancelJob() {
    if (!this.isRunning) return;
    this.#component.server.cancel_job(this.#jobId).catch(() => {}); // the status line reports a lost connection
    this.#jobId = null;
  }

  /** Handle a failed event. The server sends its own errors as frames, so this is the queue or the connection. */
  async handleFailure() {
    const jobId = this.#jobId;
    const isConnected = await statusMonitor.refreshStatus();
    if (isConnected && jobId === this.#jobId) this.#failJob(config.messages.queueFull);
  }

  #receiveFrame(frame) {
    if (frame.job_id !== this.#jobId) return;
    if (frame.done) this.#jobId = null;
    if (frame.error) this.#onError(frame.error);
    else this.#onFrame(frame);
  }

  #failJob(message) {
    if (!this.isRunning) return;
    this.cancelJob();
    this.#onError(message);
  }
}
