// Choosing which photo to put marks on.
import { h } from "../core/dom.js";
import { store } from "../core/store.js";
import { number } from "../core/words.js";
import { iconButton } from "./controls.js";
import { icon } from "./icons.js";
import { fileName, square } from "./photo.js";

const AT_ONCE = 8;

/**
 * A row of photos to press, with a tick on those that are marked.
 * @param {string[]} ids
 * @param {{current: string, choose: (id: string) => unknown, marked: string[]}} options
 */
export const photoButtons = (ids, { current, choose, marked }) =>
  h(
    "div.filmstrip",
    {},
    ids.map((id) => {
      const label = `${store.photos.get(id)?.paths[0]}${marked.includes(id) ? ", marked" : ""}`;
      const properties = { key: id, title: label, "aria-label": label, "aria-pressed": id === current };
      const tick = marked.includes(id) && h("span.ticked", {}, icon("check"));
      return h("button", { type: "button", onclick: () => choose(id), ...properties }, square(id), tick);
    }),
  );

/**
 * The present photo's path and place among some, with arrows; and under that, the few that are around it.
 * @param {string[]} ids
 * @param {Parameters<typeof photoButtons>[1]} options
 */
export function filmstrip(ids, options) {
  const at = Math.max(0, ids.indexOf(options.current));
  const first = at - (at % AT_ONCE);
  /** @type {(name: "back" | "next", label: string, step: number) => View} */
  const arrow = (name, label, step) =>
    iconButton(name, label, () => options.choose(ids[(at + step + ids.length) % ids.length]));
  return [
    h(
      "div.pager",
      {},
      h("div", {}, fileName(options.current)),
      arrow("back", "Previous photo", -1),
      h("small.figures", { role: "status" }, `${number(at + 1)} of ${number(ids.length)}`),
      arrow("next", "Next photo", 1),
    ),
    photoButtons(ids.slice(first, first + AT_ONCE), options),
  ];
}
