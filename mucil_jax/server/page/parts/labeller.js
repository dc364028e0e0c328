// The bar for selected photos: how many they are, a field that labels them, and what else can be done with them.
import { learn } from "../core/changes.js";
import { h } from "../core/dom.js";
import { store } from "../core/store.js";
import { counted, number, spoken, spokenList } from "../core/words.js";
import { ClassBox } from "./classbox.js";
import { button, form, iconButton, quiet } from "./controls.js";
import { ask } from "./dialog.js";
import { icon } from "./icons.js";

/**
 * Lists a grid's keys, with a screen's own.
 * @param {Record<string, string>} more
 */
export function keyHints(more = {}) {
  const hints = { Space: "select", Shift: "a range", A: "all", L: "label", ...more, Enter: "open" };
  return h(
    "p.keys",
    {},
    Object.entries(hints).map(([key, use]) => h("span", {}, h("kbd", {}, key), ` ${use}`)),
  );
}

/**
 * Asks before learned photos lose one of their classes in a multi-label model. Gives whether to go on.
 * @param {string[]} ids
 * @param {string[]} names
 */
async function mayReplace(ids, names) {
  const losing = ids.filter((id) => store.photos.get(id)?.labels.some((name) => !names.includes(name)));
  if (!store.model.is_multi_label || !losing.length) return true;
  const note = quiet(`They will have only this: ${spokenList(names)}. To keep a class, add it in the field too.`);
  return ask(`Replace the classes of ${counted(losing.length, "photo")}?`, "Replace", note);
}

export class Labeller {
  #box;
  #selection;
  #back;
  /** @type {string[]} The classes chosen so far, in a multi-label model. */
  #chosen = [];

  /**
   * @param {import("./selection.js").Selection} selection
   * @param {() => unknown} back Returns the focus to the photos.
   */
  constructor(selection, back) {
    this.#selection = selection;
    this.#back = back;
    const onchoose = (/** @type {string} */ name) => {
      if (!store.model.is_multi_label) return;
      this.#chosen = [...new Set([...this.#chosen, name])];
      this.#box.clear();
    };
    this.#box = new ClassBox({
      label: "Class",
      opensUp: true,
      onchoose,
      onleave: back,
      get submitsAtOnce() {
        return !store.model.is_multi_label;
      },
    });
  }

  focus() {
    this.#box.focus();
  }

  /** @type {(items: {id: string}[], ids: string[], names: string[]) => Promise<void>} */
  async #label(items, ids, names) {
    if (!(await mayReplace(ids, names))) return;
    const [text, chosen] = [this.#box.text, this.#chosen];
    this.#box.clear();
    this.#chosen = [];
    this.#back();
    if (await this.#selection.spend(items, () => learn(ids.map((id) => [id, names])))) return;
    this.#box.text ||= text;
    if (!this.#chosen.length) this.#chosen = chosen;
  }

  /** @param {string} name */
  #chip(name) {
    const remove = () => {
      this.#chosen = this.#chosen.filter((it) => it !== name);
      this.focus();
    };
    return button([spoken(name), icon("close")], remove, { class: "small", "aria-label": `Take off ${spoken(name)}` });
  }

  /**
   * @param {{id: string}[]} items The selected ones.
   * @param {string[]} ids Of their photos.
   * @param {...Child} actions
   */
  view(items, ids, ...actions) {
    if (!ids.length) return null;
    const submit = () => {
      const names = [...new Set([...this.#chosen, this.#box.name])].filter(Boolean);
      const isUndecided = this.#box.text.trim() && !this.#box.name;
      return isUndecided || !names.length ? this.#box.offer() : this.#label(items, ids, names);
    };
    const clear = () => {
      this.#selection.remove(items);
      this.#back();
    };
    return [
      h(
        "div.row.tally",
        {},
        iconButton("close", "Clear the selection", clear),
        h("strong", { role: "status" }, `${counted(ids.length, "photo")} selected`),
      ),
      form(
        `Label ${number(ids.length)}`,
        submit,
        this.#chosen.map((name) => this.#chip(name)),
        this.#box.view(),
      ),
      h(
        "div.row.others",
        {},
        store.model.is_multi_label && button(`No class in ${number(ids.length)}`, () => this.#label(items, ids, [])),
        actions,
      ),
    ];
  }
}
