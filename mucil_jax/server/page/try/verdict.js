// The answer for a photo, in as few words as are true.
import { h } from "../core/dom.js";
import { canChange, store } from "../core/store.js";
import { percent, spoken, spokenList } from "../core/words.js";
import { badge, link, meter, quiet } from "../parts/controls.js";

const LEAST_RANKED = 3;
const STATUS_WORDS = { ok: "Confident", uncertain: "Uncertain", unfamiliar: "Unfamiliar" };

/** @param {Answer} answer */
export const statusBadge = ({ status }) => badge(STATUS_WORDS[status], status === "ok" ? "good" : "warn");

/** @param {Answer} answer */
export function verdict(answer) {
  /** @param {string} title */
  const top = (title) => h("div.row.apart", {}, h("h2", {}, title), statusBadge(answer));
  if (answer.status === "unfamiliar") {
    // A probability holds only for a photo of a known class, so none is shown.
    const advice = canChange() && [" If it is something new, ", link("teach", "teach it"), "."];
    const words = `It is unlike the learned photos. The nearest class is ${spoken(answer.label)}.`;
    return h("div.verdict", { role: "status" }, top("No known class"), quiet(words, advice));
  }
  const present = answer.labels.map((it) => it.label);
  const title = !store.model.is_multi_label
    ? spoken(answer.label)
    : present.length
      ? spokenList(present)
      : "No class is present";
  const ranks = Object.entries(answer.probabilities)
    .sort((a, b) => b[1] - a[1])
    .slice(0, Math.max(LEAST_RANKED, present.length + 1))
    .filter(([, share], at) => at < 2 || share >= 0.005)
    .map(([name, share]) =>
      h(
        "li",
        { class: !present.includes(name) && "quiet" },
        h("span", {}, spoken(name)),
        meter(share),
        h("span.figures", {}, percent(share)),
      ),
    );
  return h("div.verdict", { role: "status" }, top(title), h("ul.ranks", {}, ranks));
}
