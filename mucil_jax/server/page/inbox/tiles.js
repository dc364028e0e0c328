// What an inbox's tile says, and what opening one does.
import { h } from "../core/dom.js";
import { addressOf, go } from "../core/router.js";
import { hasModel, store } from "../core/store.js";
import { counted, number, percent, sentence, spokenList, spokenText } from "../core/words.js";
import { ask, closeDialogs } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { fileName, thumbnail } from "../parts/photo.js";
import { titleOf } from "./places.js";

/** @typedef {import("./places.js").Item} Item */

/**
 * Whether the model has a class to offer for a tile.
 * @param {Item} item
 */
export const hasGuess = ({ group, best }) => !["unsorted", "new"].includes(group.kind) && best.status !== "unfamiliar";

/**
 * The frames of a tile that have the guess which it shows. Accepting the tile takes no others.
 * @param {Item} item
 */
export const guessedFrames = (item) =>
  hasGuess(item) ? item.rows.filter(({ labels }) => String(labels) === String(item.best.labels)) : [];

/** @param {Item} item */
function guess(item) {
  const { group, best } = item;
  if (!hasGuess(item))
    return h("span.line.quiet", {}, best.status && group.kind === "uncertain" ? "Unfamiliar" : titleOf(group));
  const name = spokenList(best.labels) + (group.kind === "uncertain" ? "?" : "");
  // With several labels, the probability would be only that of the likeliest.
  const sureness =
    best.probability !== null && !store.model.is_multi_label && h("span.quiet", {}, percent(best.probability));
  return h("span.guess", {}, h("strong.line", { title: name }, name), sureness);
}

/** @param {Item} item */
function reason({ reason = "" }) {
  const text = sentence(spokenText(reason));
  return h("span.lines", { title: text }, text);
}

/**
 * The caption and the size of a place's tiles.
 * @param {import("./places.js").Place} place
 * @param {boolean} isLarge
 */
export function looksOf({ kind }, isLarge) {
  if (kind === "next") return { caption: reason, lines: 3, size: isLarge ? 19 : 13 };
  const hasCaption = hasModel() && kind !== "new" && kind !== "unsorted";
  return { caption: hasCaption ? guess : undefined, lines: Number(hasCaption), size: isLarge ? 19 : 9.5 };
}

/** @param {Item} item */
export const burstTag = ({ rows }) =>
  rows.length > 1 && h("span.tag", {}, icon("burst"), number(rows.length), h("span.unseen", {}, " frames"));

/**
 * Explains a photo. For a burst it shows the frames, and before the first lesson the photo alone.
 * @param {Item} item
 */
export function open({ id, rows }) {
  if (rows.length === 1 && hasModel()) return go("try", id);
  /** @param {InboxRow} row */
  const frame = (row) => {
    const time = row.time && h("span.line.quiet", {}, row.time.replace("T", " "));
    const parts = [h("div.picture", {}, thumbnail(row.id, 900)), h("div.caption", {}, fileName(row.id), time)];
    return hasModel() ? h("a", { href: addressOf("try", row.id), onclick: closeDialogs }, parts) : h("div", {}, parts);
  };
  const title = rows.length > 1 ? `A burst: ${counted(rows.length, "frame")}` : "A photo in the inbox";
  return ask(title, null, () => h("div.frames", {}, rows.map(frame)), { isWide: true });
}
