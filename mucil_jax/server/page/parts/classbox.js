// A field for a class's name. It completes the model's classes, and makes a new one only when that is chosen.
import { h } from "../core/dom.js";
import { classNames } from "../core/store.js";
import { naturally, spoken } from "../core/words.js";
import { icon } from "./icons.js";

const MOST_OFFERED = 50;

let boxCount = 0;

/** @param {string} name */
const folded = (name) => spoken(name).normalize("NFKC").toLowerCase().replace(/\s+/g, " ");

/**
 * The class that a text names, whatever its case and underscores; or null.
 * @param {string} text
 */
export const knownClass = (text) => classNames().find((name) => folded(name) === folded(text)) ?? null;

/**
 * @typedef {object} ClassBoxOptions
 * @property {string} label
 * @property {string} [text] What it holds at first.
 * @property {boolean} [isFree] Whether a new name is what is expected, and so needs no choosing.
 * @property {boolean} [opensUp] For a field at the foot of the window.
 * @property {boolean} [submitsAtOnce] Whether the Enter that chooses a class also submits the form.
 * @property {(name: string) => unknown} [onchoose] Gets a name that was chosen from the list.
 * @property {(name: string) => unknown} [oninput] Gets `name` whenever it changes.
 * @property {() => unknown} [onleave] Called on Escape, once the list is closed.
 */

export class ClassBox {
  #id = `classbox${++boxCount}`;
  #options;
  #isOpen = false;
  #active = -1;
  #chosen = "";

  /** @param {ClassBoxOptions} options */
  constructor(options) {
    this.#options = options;
    this.text = spoken(options.text ?? "");
  }

  /** The class that is meant, as the model spells it. It is "" for a new name that has not been chosen. */
  get name() {
    const text = this.text.trim();
    return knownClass(text) ?? (this.#options.isFree || text === this.#chosen ? text : "");
  }

  clear() {
    this.text = "";
    this.#chosen = "";
    this.#close();
  }

  focus() {
    const input = /** @type {HTMLInputElement | null} */ (document.getElementById(this.#id));
    if (input === document.activeElement) return;
    input?.focus();
    input?.select();
  }

  /** Opens the list at its first offer, for when a class is needed and none has been chosen. */
  offer() {
    this.focus();
    this.#isOpen = true;
    this.#active = this.text.trim() ? 0 : -1;
  }

  /** The classes that hold every typed word, those that start with the text first; and then the text as a new one. */
  #offers() {
    const typed = folded(this.text.trim());
    /** @param {string} name */
    const rank = (name) => (folded(name) === typed ? 0 : folded(name).startsWith(typed) ? 1 : 2);
    const known = classNames()
      .filter((name) => typed.split(" ").every((word) => folded(name).includes(word)))
      .sort((a, b) => rank(a) - rank(b) || naturally(a, b))
      .slice(0, MOST_OFFERED)
      .map((name) => ({ name, isNew: false }));
    return typed && !knownClass(typed) ? [...known, { name: this.text.trim(), isNew: true }] : known;
  }

  #close() {
    this.#isOpen = false;
    this.#active = -1;
  }

  /** @param {{name: string, isNew: boolean}} offer */
  #choose({ name, isNew }) {
    this.text = isNew ? name : spoken(name);
    this.#chosen = isNew ? name : "";
    this.#close();
    this.#options.oninput?.(name);
    this.#options.onchoose?.(name);
  }

  /** @param {string} text */
  #type(text) {
    this.text = text;
    this.#isOpen = true;
    this.#active = !this.#options.isFree && text.trim() && !this.#offers()[0].isNew ? 0 : -1;
    this.#options.oninput?.(this.name);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (event.isComposing) return;
    const offers = this.#offers();
    const offer = this.#isOpen && offers[this.#active];
    if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      const next = event.key === "ArrowDown" ? this.#active + 1 : Math.max(this.#active, 0) - 1 + offers.length;
      this.#active = next % offers.length;
      this.#isOpen = true;
      requestAnimationFrame(() =>
        document.getElementById(`${this.#id}-${this.#active}`)?.scrollIntoView({ block: "nearest" }),
      );
    } else if (event.key === "Enter" && offer) {
      this.#choose(offer);
      if (this.#options.submitsAtOnce) return;
    } else if (event.key === "Enter") return this.#close();
    else if (event.key === "Escape" && this.#isOpen) this.#close();
    else if (event.key === "Escape" && this.#options.onleave) this.#options.onleave();
    else return;
    event.preventDefault();
  }

  /** @param {Properties<HTMLInputElement>} properties */
  view(properties = {}) {
    const { label, opensUp } = this.#options;
    const offers = this.#isOpen ? this.#offers() : [];
    const input = h("input", {
      id: this.#id,
      role: "combobox",
      autocomplete: "off",
      spellcheck: false,
      placeholder: label,
      value: this.text,
      "aria-label": label,
      "aria-autocomplete": "list",
      "aria-expanded": offers.length > 0,
      "aria-controls": `${this.#id}-list`,
      "aria-activedescendant": offers[this.#active] ? `${this.#id}-${this.#active}` : null,
      oninput: ({ currentTarget }) => this.#type(currentTarget.value),
      onkeydown: (event) => this.#onKey(event),
      onclick: () => {
        this.#isOpen = true;
      },
      onblur: () => this.#close(),
      ...properties,
    });
    const rows = offers.map((offer, at) =>
      h(
        "li",
        {
          id: `${this.#id}-${at}`,
          class: offer.isNew && "new",
          role: "option",
          "aria-selected": at === this.#active,
          onclick: () => this.#choose(offer),
        },
        offer.isNew ? [icon("plus"), `New class “${offer.name}”`] : spoken(offer.name),
      ),
    );
    const list = h(
      "ul.offers",
      {
        id: `${this.#id}-list`,
        class: opensUp && "up",
        role: "listbox",
        hidden: !offers.length,
        tabIndex: -1,
        "aria-label": "Classes",
        onmousedown: (event) => event.preventDefault(), // The field keeps the focus.
      },
      rows,
    );
    return h("div.classbox", { key: this.#id }, input, list);
  }
}
