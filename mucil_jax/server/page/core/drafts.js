// Marks that are made and not yet taught. The browser keeps them, apart for each model, through a reload or a restart.
import { change } from "./changes.js";
import { isChanging, store } from "./store.js";

/** @template Value */
export class Draft {
  #key;
  #blank;
  #kind;
  /** @type {{value: Value, sentAfter?: number}} With the last revision that there was when it was sent, if it was. */
  #kept;

  /**
   * @param {string} kind That of the event which says that the model has taken the marks.
   * @param {Value} blank
   */
  constructor(kind, blank) {
    this.#key = `${kind} ${location.pathname} ${store.model.uploads_folder}`;
    this.#blank = blank;
    this.#kind = kind;
    this.#kept = JSON.parse(localStorage.getItem(this.#key) ?? "null") ?? { value: blank };
  }

  get value() {
    return this.#kept.value;
  }

  set value(value) {
    this.#keep({ value });
  }

  clear() {
    this.value = this.#blank;
  }

  /** @param {{value: Value, sentAfter?: number}} kept */
  #keep(kept) {
    this.#kept = kept;
    localStorage.setItem(this.#key, JSON.stringify(kept));
  }

  /**
   * Sends the edit that the marks stand for. They stay if it fails.
   * @param {object} edit
   */
  async send(edit) {
    if (isChanging()) return;
    this.#keep({ value: this.value, sentAfter: Math.max(...store.model.history.map((it) => it.revision)) });
    if (!(await change("edit", edit))) this.#keep({ value: this.value });
  }

  /** Clears the marks if the model has taken them, which may be during a reload. Gives them this once; else null. */
  settle() {
    const { value, sentAfter = Infinity } = this.#kept;
    const since = store.model.history.filter((it) => it.revision > sentAfter);
    if (!since.some(({ events }) => events.some((it) => it.kind === this.#kind))) return null;
    this.clear();
    return value;
  }
}
