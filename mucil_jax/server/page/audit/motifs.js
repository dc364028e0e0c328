// One class's motifs, with their crops, and what a person can do about each.
import { apiAddress } from "../core/api.js";
import { change } from "../core/changes.js";
import { h } from "../core/dom.js";
import { addressOf } from "../core/router.js";
import { canChange, isChanging, store } from "../core/store.js";
import { percent, sentence, spoken } from "../core/words.js";
import { button, meter, quiet } from "../parts/controls.js";
import { ask, askText } from "../parts/dialog.js";
import { looksBadge } from "./looks.js";

const CROPS = 6;
const MOST_OF_A_CLASS = 0.5;
const PLACELESS = {
  whole: ["The subject as a whole", "This vote has no place in a photo, so it cannot be ignored."],
  nothing: ["Nothing else was found", "The class wins when no other class's parts are seen."],
};

/** @type {Set<string>} The addresses of crops that did not load. */
const gone = new Set();

/** @param {ClassMotif} row */
export const titleOf = ({ name, kind, motif }) =>
  name ? sentence(name) : kind === "part" ? `Motif ${motif}` : PLACELESS[kind][0];

/** @param {ClassMotif} row */
export const cropsOf = ({ examples, kind }) =>
  examples
    .map(({ id, box: [left, top, right, bottom] }) => {
      const src = apiAddress(
        `photos/${id}/crop?left=${left}&top=${top}&right=${right}&bottom=${bottom}&boxed=${kind === "part"}`,
      );
      const picture = h("span.thumb", {}, h("img", { src, alt: "", loading: "lazy", onerror: () => gone.add(src) }));
      return { id, src, picture };
    })
    .filter(({ src }) => !gone.has(src))
    .slice(0, CROPS);

export const forgetFailedCrops = () => gone.clear();

/** @param {ClassMotif} row */
async function name(row) {
  const note =
    "The name shows wherever this motif is a reason. It changes no answer. Leave it empty to take yours away.";
  const value = row.is_named_by_person ? (row.name ?? "") : "";
  const text = await askText(`Name motif ${row.motif}`, "Save", {
    label: "What the crops show",
    note,
    value,
    required: false,
  });
  if (text !== null && text !== value) await change("edit", { name: { [row.motif]: text } });
}

/**
 * @param {ClassMotif} row
 * @returns {Promise<boolean>} Whether it is ignored now.
 */
async function ignore(row) {
  const contents = [
    h(
      "div.crops",
      {},
      cropsOf(row).map((it) => it.picture),
    ),
    h("p", {}, "Regions like these will have no vote, for any class, in learned photos and in new ones."),
    quiet(
      `They give ${spoken(row.label)} ${percent(row.share)} of its votes. `,
      row.share > MOST_OF_A_CLASS && "Make sure that they are not the subject itself. ",
      "You can undo this.",
    ),
  ];
  return (
    (await ask(`Ignore motif ${row.motif}?`, "Ignore", contents)) && !!(await change("edit", { ignore: [row.motif] }))
  );
}

/**
 * @param {ClassMotif} row
 * @param {{isPointedAt: boolean, isStale: boolean, onIgnored: () => unknown}} options A stale row is of an earlier model,
 * in which its number may have meant another motif.
 */
export function motifRow(row, { isPointedAt, isStale, onIgnored }) {
  const mustWait = isStale || isChanging();
  const { motif, kind, share, looks, leads_in } = row;
  const crops = cropsOf(row);
  /** @type {(text: string, press: () => unknown) => View} */
  const action = (text, press) =>
    button(text, () => mustWait || press(), {
      class: "small",
      "aria-label": `${text} motif ${motif}`,
      "aria-disabled": mustWait,
    });
  const toBoxes = crops.length && h("a.button.small", { href: addressOf("audit", `box/${crops[0].id}`) }, "Draw a box");
  const actions = [
    action("Name", () => name(row)),
    kind === "part" && [action("Ignore", async () => (await ignore(row)) && onIgnored()), toBoxes],
  ];
  const facts = [
    (row.name || kind !== "part") && `Motif ${motif}`,
    row.is_named_by_person && "named by you",
    leads_in >= 0.005 && `leads in ${percent(leads_in)} of the photos`,
  ];
  const links = crops.map(({ id, src, picture }) => {
    const path = store.photos.get(id)?.paths[0];
    // One stop is enough for the Tab key.
    return h(
      "a",
      {
        key: src,
        href: addressOf("try", id),
        title: path,
        "aria-label": `Explain ${path}`,
        tabIndex: src === crops[0].src ? 0 : -1,
      },
      picture,
    );
  });
  return h(
    kind === "part" ? "li.motif" : "li.motif.placeless",
    { key: motif, id: `motif-${motif}`, class: isPointedAt && "pointed", tabIndex: -1 },
    h(
      "div.stack.tight",
      {},
      h("div.named", {}, h("strong.share", {}, percent(share)), h("h3.grow", {}, titleOf(row))),
      meter(share),
      h("small", {}, sentence(facts.filter(Boolean).join(" · "))),
      looks.length && h("div.chips", {}, looks.map(looksBadge)),
      canChange() && h("div.row", {}, actions),
    ),
    h(
      "div.stack.tight",
      {},
      links.length
        ? h("div.crops", {}, links)
        : kind === "part" && quiet("No crops: the photos' files are gone, or the model keeps no records."),
      kind !== "part" && h("small", {}, PLACELESS[kind][1]),
    ),
  );
}
