// The card with the model's held-out score, and the classes that it confuses most.
import { h } from "../core/dom.js";
import { store } from "../core/store.js";
import { counted, number, percent, sentence, spoken, spokenText } from "../core/words.js";
import { caution, link, quiet } from "../parts/controls.js";

const CONFUSIONS = 5;

/** @param {Score["classes"]} classes */
function confusions(classes) {
  const rows = Object.entries(classes)
    .flatMap(([name, { mistaken_for: others }]) =>
      Object.entries(others).map(([other, count]) => ({ name, other, count })),
    )
    .sort((a, b) => b.count - a.count)
    .slice(0, CONFUSIONS)
    .map(({ name, other, count }) =>
      h(
        "li",
        {},
        h("span.count", {}, number(count)),
        h("span", {}, link("classes", spoken(name), name), " taken for ", h("strong", {}, spoken(other))),
      ),
    );
  return h(
    "div.stack.tight",
    {},
    h("h2.eyebrow", {}, "Main confusions"),
    rows.length ? h("ul.confusions", {}, rows) : quiet("No class is taken for another."),
  );
}

/**
 * For a multi-label model, in which no class takes another's place.
 * @param {Score["classes"]} classes
 */
function misses(classes) {
  const rows = Object.entries(classes)
    .flatMap(([name, { recall }]) => (recall !== null && recall < 1 ? [{ name, recall }] : []))
    .sort((a, b) => a.recall - b.recall)
    .slice(0, CONFUSIONS)
    .map(({ name, recall }) =>
      h("li", {}, h("span.count", {}, percent(1 - recall)), link("classes", spoken(name), name)),
    );
  const list = rows.length ? h("ul.confusions", {}, rows) : quiet("No class is missed.");
  return h("div.stack.tight", {}, h("h2.eyebrow", {}, "Most often missed"), list);
}

/**
 * How many of a class's held-out photos were given it, in words.
 * @param {number} recall
 */
export const recalled = (recall) => `${percent(recall)} ${store.model.is_multi_label ? "found" : "right"}`;

/** @param {Score} score */
export function scoreCard({ accuracy, images, basis, classes, caveats }) {
  if (accuracy === null) return h("section.card", {}, h("h2", {}, "No score yet"), quiet(`${sentence(basis)}.`));
  const score = h(
    "div.stack.tight",
    {},
    h("h2.eyebrow", {}, store.model.is_multi_label ? "Right in every class" : "Right answers"),
    h("p.score", {}, percent(accuracy)),
    quiet(`Of ${counted(images, "photo")}: ${basis}.`),
  );
  return h(
    "section.card.stack",
    {},
    h("div.halves", {}, score, store.model.is_multi_label ? misses(classes) : confusions(classes)),
    caveats.map((it) => caution(spokenText(it))),
  );
}
