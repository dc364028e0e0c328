// What the model ignores, and what each such change did to the score.
import { change } from "../core/changes.js";
import { h } from "../core/dom.js";
import { canChange, isChanging, store } from "../core/store.js";
import { counted, percent, spoken } from "../core/words.js";
import { button, quiet } from "../parts/controls.js";
import { icon } from "../parts/icons.js";

const CLASSES_NAMED = 3;

/**
 * Pairs each rule with the change that made it. A model that was combined or purged may lack that.
 * @param {Ignored[]} rules
 */
function withChanges(rules) {
  const history = store.model.history.filter((it) => !it.undone);
  const made = history.flatMap(({ revision, accuracy, events }, at) =>
    events.map((event) => ({ event, revision, before: history[at - 1]?.accuracy ?? null, after: accuracy })),
  );
  const boxings = made.filter(({ event }) => event.kind === "boxes_ignored");
  const boxRules = rules.filter((it) => it.motif === null);
  return rules.map((rule) => {
    const ofBoxes = boxings.length === boxRules.length ? boxings[boxRules.indexOf(rule)] : undefined;
    return {
      rule,
      made: ofBoxes ?? made.find(({ event }) => event.kind === "motif_ignored" && event.motif === rule.motif),
    };
  });
}

/** @param {Record<string, number>} shares */
function losses(shares) {
  const named = Object.entries(shares)
    .filter(([, share]) => share >= 0.005)
    .sort((a, b) => b[1] - a[1])
    .slice(0, CLASSES_NAMED)
    .map(([label, share]) => `${percent(share)} of the votes for ${spoken(label)}`);
  return named.length ? `It had ${named.join(", ")}.` : "It had next to no votes in the learned photos.";
}

/** @param {ReturnType<typeof withChanges>[number]} pair */
function row({ rule, made }) {
  const title =
    rule.motif === null
      ? `What was boxed in ${counted(rule.images, "photo")}`
      : `Motif ${rule.motif}${made?.event.label ? ` of ${spoken(made.event.label)}` : ""}${rule.name ? `: ${rule.name}` : ""}`;
  const score =
    made?.before != null &&
    made.after != null &&
    h(
      "p.before-after.figures",
      {},
      h("small", {}, "Score"),
      h("span.quiet", {}, percent(made.before)),
      icon("next"),
      h("span.unseen", {}, " to "),
      h("strong", {}, percent(made.after)),
    );
  const isLast = made && made.revision === store.model.undo?.revision && canChange();
  const undo =
    isLast && button("Undo", () => isChanging() || change("undo", {}), { icon: "undo", "aria-disabled": isChanging() });
  return h(
    "li.row",
    {},
    h("div.grow", {}, h("h3", {}, title), made && h("small", {}, losses(made.event.shares ?? {}))),
    score,
    undo,
  );
}

/** @param {Ignored[]} rules */
export const ignoredCard = (rules) =>
  rules.length &&
  h(
    "section.card.stack.ignored",
    { id: "ignored", tabIndex: -1 },
    h("h2", {}, "What is ignored"),
    h("ul", {}, withChanges(rules).reverse().map(row)),
    quiet(
      "A lower score can be the truer one. It is measured on held-out photos of your own, which share the shortcut, ",
      "so the shortcut had flattered it. But if you ignored the subject itself, the loss is real. ",
      "Look below at what the classes rest on now.",
    ),
  );
