// The screen that shows what each class rests on, so that a shortcut can be caught and stopped.
import { apiAddress, get, Refusal } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { grouped } from "../core/lists.js";
import { addressOf, route } from "../core/router.js";
import { canChange, store } from "../core/store.js";
import { naturally, number, percent, spoken } from "../core/words.js";
import { button, caution, empty, field, heading, quiet, waiting } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { boxing } from "./boxing.js";
import { ignoredCard } from "./ignored.js";
import { looksBadge } from "./looks.js";
import { cropsOf, forgetFailedCrops, motifRow, titleOf } from "./motifs.js";

const LEAST_SUSPECT_SHARE = 0.05;
const SUSPECTS_SHOWN = 8;
const FEW_CLASSES = 6;
const CLASSES_AT_ONCE = 30;

/** @param {string} detail */
const isBoxing = (detail) => canChange() && detail.startsWith("box");

/** @param {string} id */
async function reveal(id) {
  await redraw();
  document.getElementById(id)?.scrollIntoView({ block: "center" });
  document.getElementById(id)?.focus({ preventScroll: true });
}

/**
 * The motifs with a hint, the largest first. Text and borders come before background, which is more often harmless.
 * @param {ClassMotif[]} rows
 */
function suspectsCard(rows) {
  /** @param {ClassMotif} row */
  const weight = ({ looks, share }) => share + Number(looks.some((it) => it !== "background"));
  const suspects = rows
    .filter((it) => it.looks.length && it.share >= LEAST_SUSPECT_SHARE)
    .sort((a, b) => weight(b) - weight(a));
  const links = suspects
    .slice(0, SUSPECTS_SHOWN)
    .map((row) =>
      h(
        "a.suspect",
        { key: row.motif, href: addressOf("audit", String(row.motif)), onclick: () => reveal(`motif-${row.motif}`) },
        cropsOf(row)[0]?.picture ?? h("span.thumb"),
        h(
          "div",
          {},
          h("strong", {}, spoken(row.label)),
          h("small", {}, `${titleOf(row)} · ${percent(row.share)}`),
          h("div.chips", {}, row.looks.map(looksBadge)),
        ),
      ),
    );
  const hidden = suspects.length - links.length;
  const note = links.length
    ? `These are guesses, so look at the crops.${hidden ? ` ${hidden} more are marked below.` : ""}`
    : "No motif looks like background, a border or text. That is only a guess, so look at the crops.";
  return h(
    "section.card.stack",
    {},
    h("div", {}, h("h2", {}, links.length ? "Possible shortcuts" : "No shortcut stands out"), quiet(note)),
    links.length && h("div.suspects", {}, links),
  );
}

/** @returns {PageScreen} */
export function audit() {
  /** @type {{stamp: string, rows: ClassMotif[], rules: Ignored[]} | null} */
  let found = null;
  /** @type {Error | null} */
  let failure = null;
  let filter = "";
  let classesShown = CLASSES_AT_ONCE;
  let pointedAt = "";
  let wantsIgnored = false;
  const boxes = boxing();

  /** Shows what a change did, unless the user has gone to another screen meanwhile. */
  function showIgnored() {
    if (route().screen !== "audit") return;
    wantsIgnored = true;
    history.replaceState(null, "", addressOf("audit"));
    return load("");
  }

  /** @type {(detail: string) => Promise<void>} */
  async function load(detail) {
    if (boxes.settle()) return showIgnored();
    const { stamp } = store.model;
    failure = null;
    try {
      if (found?.stamp !== stamp) {
        const [rows, rules] = await Promise.all([get("audit"), get("ignored")]);
        if (stamp !== store.model.stamp) return;
        found = { stamp, rows, rules };
        forgetFailedCrops();
      }
    } catch (error) {
      failure = /** @type {Error} */ (error);
      return;
    }
    if (wantsIgnored) {
      wantsIgnored = false;
      await reveal("ignored");
    } else if (
      detail &&
      !isBoxing(detail) &&
      (detail !== pointedAt || !document.activeElement?.closest("#screen-audit .motif"))
    ) {
      filter = "";
      await reveal(`motif-${detail}`);
    }
    pointedAt = detail;
  }

  /** @type {(label: string, rows: ClassMotif[], detail: string) => View} */
  function classCard(label, rows, detail) {
    const recall = store.model.score?.classes[label]?.recall;
    const isStale = found?.stamp !== store.model.stamp;
    const items = rows.map((row) =>
      motifRow(row, { isPointedAt: String(row.motif) === detail, isStale, onIgnored: showIgnored }),
    );
    const top = h(
      "div.row.apart",
      {},
      h("h2", {}, spoken(label)),
      recall != null && h("small", {}, `${percent(recall)} of its held-out photos are found`),
    );
    return h("section.card", { key: label }, top, h("ul", {}, items));
  }

  /** @param {string} detail */
  function view(detail) {
    const lead =
      "Each class rests on motifs: groups of alike regions. If one is not the subject, stop the model from using it.";
    if (failure instanceof Refusal && failure.status === 422) {
      return [
        heading("Audit", lead),
        empty(
          "audit",
          "This model has no motifs to audit",
          "Its method has no regions that vote. A new model with the default method has.",
        ),
      ];
    }
    if (isBoxing(detail)) return boxes.view(detail.slice("box/".length));
    const top = heading(
      "Audit",
      lead,
      canChange() && h("a.button", { href: addressOf("audit", "box") }, icon("edit"), "Box something to ignore"),
      h("a.button", { href: apiAddress("audit.html"), download: "" }, icon("download"), "Report"),
    );
    if (failure)
      return [
        top,
        empty(
          "warning",
          "The audit did not load",
          failure.message,
          button("Try again", () => load(detail)),
        ),
      ];
    if (!found) return [top, waiting("Reading the motifs…")];
    const { rows, rules } = found;
    const classes = [...grouped(rows, (it) => it.label)].sort(([a], [b]) => naturally(a, b));
    const matching = classes.filter(([label]) =>
      spoken(label).toLowerCase().includes(spoken(filter).trim().toLowerCase()),
    );
    /** @param {{currentTarget: HTMLInputElement}} event */
    const oninput = ({ currentTarget }) => {
      filter = currentTarget.value;
    };
    const shown = matching.filter(([, own], at) => at < classesShown || own.some((it) => String(it.motif) === detail));
    const showMore = () => {
      classesShown += CLASSES_AT_ONCE;
      return reveal(`motif-${matching[classesShown - CLASSES_AT_ONCE][1][0].motif}`);
    };
    const isLost = /^\d+$/.test(detail) && !rows.some((it) => String(it.motif) === detail);
    return [
      top,
      isLost &&
        caution(
          `Motif ${detail} is not listed. It is ignored, or gone since a change, or has under 1% of its class's votes.`,
        ),
      ignoredCard(rules),
      suspectsCard(rows),
      classes.length > FEW_CLASSES &&
        h("div.row", {}, field("Find a class", { type: "search", value: filter, oninput })),
      matching.length
        ? shown.map(([label, own]) => classCard(label, own, detail))
        : quiet("No class has that in its name."),
      shown.length < matching.length && button(`Show more of the ${number(matching.length)} classes`, showMore),
    ];
  }

  return { load, view, bar: (detail) => isBoxing(detail) && !failure && boxes.bar() };
}
