// Live talk's line to live.py. It keeps each message until the server has it, so a dropout loses nothing.

import { key } from "./link.js";

const RETRY_MS = 1000;
const PATIENCE_MS = 6000; // receipts come several times a second
const MOST_KEPT = 1000; // about 30 s of sound
const HUNG_UP = 1000;
const GIVEN_UP = 4000;

const newName = () => crypto.randomUUID();

export class LiveSocket {
  state = "starting"; // then "open" or "broken"
  sent = 0;
  received = 0;
  #kept = [];
  #name = newName();
  #socket;
  #timer;
  #page;

  /** `page` has onNews, onBreak (with whether it ever worked) and onLoss. */
  constructor(page) {
    this.#page = page;
    this.#connect();
  }

  send(kind, bytes) {
    if (this.#kept.length === MOST_KEPT) this.#startAfresh();
    const message = new Uint8Array(1 + bytes.length);
    message[0] = kind;
    message.set(bytes, 1);
    this.#kept.push(message);
    this.sent++;
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }

  close(code = HUNG_UP) {
    clearTimeout(this.#timer);
    Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close(code);
  }

  #connect() {
    const url = new URL("live", document.baseURI);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url));
    socket.onopen = () => {
      socket.send(JSON.stringify({ key, call: this.#name, first: this.sent - this.#kept.length }));
      for (const message of this.#kept) socket.send(message);
    };
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    socket.onclose = () => this.#break();
    if (this.state !== "starting") this.#wait(); // the first may wait for a model's download
  }

  #receive(news) {
    this.state = "open";
    this.received = Math.max(this.received, news.received);
    this.#kept.splice(0, this.#kept.length - (this.sent - this.received));
    this.#wait();
    this.#page.onNews(news);
  }

  #wait() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#break(), PATIENCE_MS);
  }

  #break() {
    const hasWorked = this.state !== "starting";
    this.close(GIVEN_UP);
    this.state = "broken";
    this.#timer = setTimeout(() => this.#connect(), RETRY_MS);
    this.#page.onBreak(hasWorked);
  }

  #startAfresh() {
    [this.#kept, this.#name, this.received] = [[], newName(), this.sent];
    this.close(GIVEN_UP);
    this.#connect();
    this.#page.onLoss();
  }
}
