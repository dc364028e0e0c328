// The reasons for a class and for its rival: regions that voted or, for other methods, concepts with their weights.

import { looksBadge } from "../audit/looks.js";
import { h } from "../core/dom.js";
import { addressOf } from "../core/router.js";
import { percent, sentence, spoken } from "../core/words.js";
import { meter, quiet } from "../parts/controls.js";
import { cutting } from "./overlay.js";

/**
 * A button that shows something on the photo, or stops showing it.
 * @type {(trial: Trial, lit: Lit, text: string) => View}
 */
const lighter = (trial, lit, text) => {
  const onclick = () => {
    trial.lit = trial.lit === lit ? null : lit;
    trial.isBare = false;
    document.querySelector(".try .framed")?.scrollIntoView({ block: "nearest" });
  };
  return h("button.lighter", { type: "button", "aria-pressed": trial.lit === lit, onclick }, text);
};

/**
 * The classes whose evidence is shown: those that are present, or else the likeliest; and then the runner-up.
 * @param {Explanation} explanation
 */
export function sides({ answer, evidence, runner_up_evidence, evidence_by_label }) {
  const own = answer.labels.length ? answer.labels.map((it) => it.label) : [answer.label];
  const found = own.map((label) => ({
    label,
    isRival: false,
    reasons: label === answer.label ? evidence : evidence_by_label[label],
  }));
  if (answer.runner_up !== null && !own.includes(answer.runner_up)) {
    found.push({ label: answer.runner_up, isRival: true, reasons: runner_up_evidence });
  }
  return found.filter((it) => it.reasons.length);
}

/** @type {(trial: Trial, reason: Evidence) => View} */
function reasonRow(trial, reason) {
  const { share, motif, name, kind, looks, is_typical, box } = reason;
  const isMotif = kind === "part" || kind === "whole";
  const crops = (isMotif && trial.shown.crops[motif]) || [];
  const likes = crops.map((src) => h("span.thumb", {}, h("img", { src, alt: "A place like it in a learned photo" })));
  const pictures = h(
    "div.likes",
    {},
    h("small", {}, "Here"),
    h(
      "small",
      {},
      likes.length
        ? `${kind === "part" && !is_typical ? "Loosely like" : "Like"} these learned photos`
        : "The photos like it are gone",
    ),
    cutting(trial.shown, box),
    likes,
  );
  const toAudit = h("a", { href: addressOf("audit", String(motif)) }, `Audit motif ${motif}`);
  return h(
    "li.reason",
    { class: trial.lit === reason && "lit" },
    h("div.named", {}, h("strong.share", {}, percent(share)), lighter(trial, reason, sentence(reason.title))),
    meter(share),
    looks.length && h("div.chips", {}, looks.map(looksBadge)),
    isMotif && [
      pictures,
      h("div.row.apart", {}, h("small", {}, toAudit), trial.switches.pair(name ?? `motif ${motif}`, true)),
    ],
  );
}

/**
 * A card for each side, with the regions that voted for it.
 * @param {Trial} trial
 */
export function evidenceCards(trial) {
  const { answer } = trial.shown.explanation;
  const isAnswer = answer.status !== "unfamiliar" && answer.labels.length > 0;
  return sides(trial.shown.explanation).map(({ label, isRival, reasons }) =>
    h(
      "section.card.side",
      { class: isRival && "rival" },
      h(
        "p.eyebrow",
        {},
        isRival ? "Runner-up" : isAnswer ? "Evidence for" : label === answer.label ? "Nearest class" : "Also like",
      ),
      h("h3", {}, lighter(trial, reasons, spoken(label))),
      h("small", {}, isRival ? "Shares of its own votes, however few" : "Shares of its votes"),
      h(
        "ul",
        {},
        reasons.map((it) => reasonRow(trial, it)),
      ),
    ),
  );
}

/** @type {(trial: Trial, concept: string) => View} */
const conceptRow = (trial, concept) =>
  h(
    "div.named",
    {},
    trial.shown.maps[concept] ? lighter(trial, concept, concept) : h("span.grow", {}, concept),
    trial.switches.pair(concept),
  );

/**
 * A card for the class and one for its rival, with the concepts that weigh for each, on one scale.
 * @param {Trial} trial
 */
export function effectCards(trial) {
  const { before, supporting, opposing, seen } = trial.shown.explanation;
  const [first, second] = Object.keys(before).sort((a, b) => before[b] - before[a]);
  const largest = Math.max(...[...supporting, ...opposing].map((it) => Math.abs(it.contribution)));
  /** @param {Effect} effect */
  const row = ({ concepts, contribution, only_typical }) =>
    h(
      "li.reason",
      {},
      concepts.map((it) => conceptRow(trial, it)),
      meter(Math.abs(contribution) / largest),
      h(
        "small",
        {},
        `Weight ${Math.abs(contribution).toFixed(2)}`,
        only_typical ? (seen ? " · not seen here" : " · only typical *") : seen && " · seen here",
      ),
    );
  /** @type {(label: string, effects: Effect[], isRival: boolean) => View} */
  const card = (label, effects, isRival) =>
    h(
      "section.card.side",
      { class: isRival && "rival" },
      h("p.eyebrow", {}, isRival ? "For the runner-up" : "Reasons for"),
      h("h3", {}, spoken(label)),
      effects.length ? h("ul", {}, effects.map(row)) : quiet("No concept weighs for it here."),
    );
  return [card(first, supporting, false), second !== undefined && card(second, opposing, true)];
}

/**
 * The concepts that are not among the reasons, to look at and to switch.
 * @param {Trial} trial
 */
export function otherConcepts(trial) {
  const { explanation, maps } = trial.shown;
  const listed = explanation.evidence.length
    ? sides(explanation).flatMap((side) => side.reasons.map((it) => it.title))
    : [...explanation.supporting, ...explanation.opposing].flatMap((it) => it.concepts);
  const concepts = Object.keys(maps).filter((it) => !listed.includes(it));
  /** @type {(title: string, own: string[]) => Child} */
  const group = (title, own) =>
    own.length &&
    h(
      "div",
      {},
      h("p.eyebrow", {}, title),
      own.map((it) => conceptRow(trial, it)),
    );
  const groups = explanation.seen
    ? [
        group(
          "Seen here",
          concepts.filter((it) => maps[it]?.seen),
        ),
        group(
          "Not seen here",
          concepts.filter((it) => !maps[it]?.seen),
        ),
      ]
    : group("Typical of the likely classes", concepts);
  return (
    concepts.length &&
    h(
      "section.card.stack",
      {},
      h(
        "div",
        {},
        h("h3", {}, "Other concepts"),
        h("small", {}, "See what the answer would be with one, or without it. The model does not change."),
      ),
      h("div.sides", {}, groups),
    )
  );
}
