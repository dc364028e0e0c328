// The screen that lists the learned photos which deserve a second look.
import { get } from "../core/api.js";
import { changeInTurn, forget, learn } from "../core/changes.js";
import { h, redraw } from "../core/dom.js";
import { go } from "../core/router.js";
import { canChange, classNames, store } from "../core/store.js";
import { counted, number, sentence, spokenList, spokenText } from "../core/words.js";
import { button, empty, heading, waiting } from "../parts/controls.js";
import { Grid } from "../parts/grid.js";
import { keyHints, Labeller } from "../parts/labeller.js";
import { Selection } from "../parts/selection.js";

const REASONS = {
  mislabelled: "Going by the other photos",
  conflict: "The combined models disagree",
  outlier: "Unlike the rest of its class",
  duplicate: "Nearly the same as another photo",
};

/**
 * The classes in a label. A multi-label model writes them between bars.
 * @param {string} label
 */
function classesIn(label) {
  if (classNames().includes(label) || !store.model.is_multi_label) return [label];
  return label === "no class" ? [] : label.split(" | ");
}

/** @param {Suspect} suspect */
function reason({ kind, twin, short_reason: whole }) {
  // The server's last clause is about the twin, and has the name by which its owner knows it.
  return twin ? sentence(spokenText(whole.replace(/^.*?a near-duplicate: /, ""))) : REASONS[kind];
}

/** @param {Suspect} suspect */
function caption(suspect) {
  const [now, perhaps] = [suspect.label, suspect.suggested].map((it) => it && spokenList(classesIn(it)));
  return [
    h("span.line", { title: now }, h("span.quiet", {}, "Labelled "), h("strong", {}, now)),
    perhaps && h("span.line.suggested", { title: perhaps }, "Perhaps ", h("strong", {}, perhaps)),
    h("span.lines.quiet", { title: suspect.short_reason }, reason(suspect)),
  ];
}

/** @returns {PageScreen} */
export function review() {
  /** @type {{stamp: string, suspects: Suspect[], error?: string} | null} */
  let found = null;
  const selection = new Selection();
  const labeller = new Labeller(selection, () => grid.focus());
  const keys = { l: () => labeller.focus(), k: () => act(keep), s: () => act(takeSuggestions) };
  /** @type {Grid<Suspect>} */
  const grid = new Grid({ open: ({ id }) => go("try", id), caption, lines: 4, size: 15, keys });
  // Until the list is from the model that the page shows, nothing can be done with it.
  const isCurrent = () => found?.stamp === store.model.stamp;
  const selected = () => (found ? selection.among(found.suspects) : []);

  /** @param {Suspect[]} suspects */
  const keep = (suspects) => changeInTurn("edit", { keep: suspects.map(({ id }) => id) });
  /** @param {Suspect[]} suspects */
  function takeSuggestions(suspects) {
    /** @type {[string, string[]][]} */
    const pairs = suspects.flatMap(({ id, suggested }) => (suggested ? [[id, classesIn(suggested)]] : []));
    return pairs.length && learn(pairs);
  }

  /** @param {(suspects: Suspect[]) => unknown} action */
  async function act(action) {
    const suspects = selected();
    grid.focus();
    if (isCurrent() && suspects.length) await selection.spend(suspects, () => action(suspects));
    redraw();
  }

  async function load() {
    const { stamp } = store.model;
    if (isCurrent() && !found?.error) return;
    const answer = await get("review").then(
      (suspects) => ({ suspects }),
      (error) => ({ suspects: [], error: error.message }),
    );
    if (stamp === store.model.stamp) found = { stamp, ...answer };
  }

  function list() {
    if (!found || !(isCurrent() || found.suspects.length)) return waiting("Checking each photo against the others…");
    if (found.error) return empty("warning", "The photos could not be checked", found.error, button("Try again", load));
    if (!found.suspects.length)
      return empty("check", "Nothing to review", "No label looks wrong. Look again after the next lesson.");
    const count = isCurrent() ? counted(found.suspects.length, "photo") : "Checking again…";
    return [
      h("div.row.apart", {}, h("h2", {}, count), canChange() && keyHints({ S: "take the suggestion", K: "keep" })),
      grid.view(found.suspects, "Photos to review", { selection: canChange() ? selection : null }),
    ];
  }

  return {
    load,
    view: () => [heading("Review", "Learned photos that deserve a second look, the most suspect first."), list()],
    bar() {
      const suspects = selected();
      const suggestions = suspects.filter((it) => it.suggested).length;
      const options = { "aria-disabled": !isCurrent() };
      return labeller.view(
        suspects,
        suspects.map(({ id }) => id),
        suggestions && button(`Take ${counted(suggestions, "suggestion")}`, () => act(takeSuggestions), options),
        button(`Keep ${number(suspects.length)}`, () => act(keep), { icon: "check", ...options }),
        button(`Forget ${number(suspects.length)}`, () => act((all) => forget(all.map(({ id }) => id))), {
          kind: "danger",
          ...options,
        }),
      );
    },
  };
}
