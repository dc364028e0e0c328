// Switching concepts and reasons on or off in one photo. The outcome shows in the bar, so that no row moves.
import { h } from "../core/dom.js";
import { percent, sentence, spoken } from "../core/words.js";
import { button } from "../parts/controls.js";
import { notice } from "../parts/notices.js";
import { statusBadge } from "./verdict.js";

const WORDS = { on: "with", off: "without" };

/** @typedef {Map<string, "on" | "off">} Sides */

export class Switches {
  /** @type {Sides} */
  #wanted = new Map();
  /** @type {{sides: Sides, outcome: Explanation | null}} What the server has last answered for. */
  #answered = { sides: this.#wanted, outcome: null };
  #first;
  #explain;

  /**
   * @param {Explanation} first The explanation without any switch.
   * @param {(sides: Sides) => Promise<Shown>} explain
   */
  constructor(first, explain) {
    this.#first = first;
    this.#explain = explain;
  }

  /**
   * Asks what some switches give. If that fails, they go back to those that the bar tells of.
   * @param {Sides} sides
   */
  async #set(sides) {
    this.#wanted = sides;
    try {
      const outcome = sides.size ? (await this.#explain(sides)).explanation : null;
      if (this.#wanted === sides) this.#answered = { sides, outcome };
    } catch (error) {
      if (this.#wanted !== sides) return;
      this.#wanted = this.#answered.sides;
      notice("error", /** @type {Error} */ (error).message);
    }
  }

  /**
   * The two buttons for a name. Pressing one again leaves the matter to the model.
   * @param {string} name
   */
  pair(name, hasLead = false) {
    /** @param {"on" | "off"} side */
    const half = (side) => {
      const isSet = this.#wanted.get(name) === side;
      const press = () => {
        const sides = new Map(this.#wanted).set(name, side);
        if (isSet) sides.delete(name);
        return this.#set(sides);
      };
      return button(WORDS[side], press, {
        class: "small",
        "aria-pressed": isSet,
        "aria-label": `What if ${WORDS[side]} ${name}`,
      });
    };
    return h("span.switch", {}, hasLead && h("small", {}, "What if"), half("on"), half("off"));
  }

  /** The first answer, and beside it the answer with the switches. */
  bar() {
    const { sides, outcome } = this.#answered;
    if (!outcome?.after) return null;
    const { answer, before, caveats, head } = this.#first;
    /** @param {Record<string, number>} classes */
    const ranked = (classes) =>
      Object.entries(classes)
        .sort((a, b) => b[1] - a[1])
        .map(([name, share], at) => [
          at > 0 && " · ",
          h(at ? "span.quiet" : "strong", {}, `${spoken(name)} ${percent(share)}`),
        ]);
    const told = [...sides].map(([name, side]) => `${WORDS[side]} ${name}`).join(", ");
    const idle = outcome.caveats.filter((it) => !caveats.includes(it) && it.includes("switching"));
    const firstTitle = head === "own" ? "First answer " : "First answer, by its concepts alone ";
    return h(
      "div.switched",
      {},
      h("div", {}, h("small", {}, firstTitle, statusBadge(answer)), h("p", {}, ranked(before))),
      h(
        "div",
        { role: "status" },
        h("small", {}, sentence(told)),
        h("p", {}, ranked(outcome.after)),
        idle.map((it) => h("small", {}, it)),
      ),
      button("Reset", () => this.#set(new Map()), { icon: "undo" }),
    );
  }
}
