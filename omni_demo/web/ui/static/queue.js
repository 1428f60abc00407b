// Carries Gradio's events over a link that may break.
//
// When its event stream breaks, Gradio's front end reloads the page, which would cut the speech off
// and lose a recording. So this stands between it and the network. Gradio reads one stream that never
// ends; behind that, each connection has its own, and an event that did not arrive is sent again.

const PATIENCE_MS = 10_000; // the server says something every 3 s
const LEAVING_MS = 1000;

const network = window.fetch.bind(window);
let toGradio;
const pass = (line) => toGradio.enqueue(new TextEncoder().encode(`${line}\n\n`));

export class Connection {
  #abort = new AbortController();
  #events = new Set(); // that have joined the queue, and not ended
  #endedEarly = new Set(); // before the word came that they had joined
  #reading = false;
  #silence;

  /** `onBreak` is called if it breaks, and not if it is closed. */
  constructor(id, onBreak) {
    Object.assign(this, { id, onBreak, closed: false });
    this.#expectNews();
  }

  get eventsUnderWay() {
    return this.#events.size;
  }

  close() {
    this.closed = true;
    clearTimeout(this.#silence);
    this.#abort.abort();
    for (const event_id of this.#events) {
      pass(`data: ${JSON.stringify({ msg: "process_completed", event_id, output: { data: [] }, success: true })}`);
    }
    this.#events.clear();
  }

  break() {
    if (this.closed) return;
    this.close();
    this.onBreak();
  }

  /** The server's response, or nothing if the connection has broken. */
  async post(url, options, headers) {
    try {
      // A session of its own: a stream that died unseen would go on taking the old one's messages.
      const body = JSON.stringify({ ...JSON.parse(options.body), session_hash: this.id });
      headers = { ...Object.fromEntries(new Headers(options.headers)), ...headers };
      const response = await network(url, { ...options, body, headers, signal: this.#abort.signal });
      if (response.status === 401 || response.status > 500) return this.break();
      if (!response.ok) return response;
      const { event_id } = await response.clone().json();
      if (event_id && !this.#endedEarly.delete(event_id)) this.#events.add(event_id);
      if (event_id && !this.#reading) this.#read().catch(() => this.break());
      return response;
    } catch {
      this.break();
    }
  }

  /** A browser may take minutes to notice that a link is dead. */
  #expectNews() {
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => this.break(), PATIENCE_MS);
  }

  async #read() {
    this.#reading = true;
    for (let idle = true; idle; ) {
      idle = false; // the server ends a stream once it has no event left, and more may come
      const url = `gradio_api/queue/data?session_hash=${this.id}`;
      const response = await network(url, { signal: this.#abort.signal });
      for await (const line of this.#linesOf(response)) {
        const { msg, event_id } = JSON.parse(line.slice("data: ".length));
        if (msg === "process_completed" && !this.#events.delete(event_id)) this.#endedEarly.add(event_id);
        if (msg === "close_stream") idle = true;
        if (event_id) pass(line);
      }
    }
    this.break();
  }

  async *#linesOf(response) {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done && !this.closed; ) {
      this.#expectNews();
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      yield* lines.filter((line) => line.startsWith("data: "));
    }
  }
}

/** `connection()` resolves to one that works, and `key()` names the chat that an event is for. */
export function carryEvents({ connection, key, onDelivery, onHangUp }) {
  let unbroken = newStream();
  let inOrder = Promise.resolve(); // or a Stop could overtake the question before it

  /** Gradio hangs up as soon as the page is about to be left, though the visitor may yet stay. */
  function newStream() {
    function cancel() {
      unbroken = newStream();
      setTimeout(onHangUp, LEAVING_MS);
    }
    return new ReadableStream({ start: (controller) => (toGradio = controller), cancel });
  }

  async function deliver(url, options, chat) {
    const command = crypto.getRandomValues(new Uint32Array(2)).join("-");
    for (;;) {
      const through = await connection();
      const response = await through.post(url, options, { "X-Chat": chat || key(), "X-Command": command });
      if (response) return response;
    }
  }

  window.fetch = (resource, options) => {
    const url = resource.url ?? String(resource);
    if (url.includes("gradio_api/queue/data")) return Promise.resolve(new Response(unbroken));
    if (!/gradio_api\/(queue\/join|cancel)/.test(url)) return network(resource, options);
    const chat = key();
    const delivery = (inOrder = inOrder.then(() => deliver(url, options, chat)));
    delivery.then((response) => delivery === inOrder && onDelivery(response));
    return delivery;
  };
}
