// The list of the inbox's places. A narrow window has it as a menu.
import { h } from "../core/dom.js";
import { addressOf, go } from "../core/router.js";
import { hasModel, store } from "../core/store.js";
import { number } from "../core/words.js";
import { icon } from "../parts/icons.js";
import { square } from "../parts/photo.js";

export const MISS_RATE = "miss-rate";

/** @typedef {{key: string, title: string, count: number, picture: Child}} Link */

/**
 * @param {import("./places.js").Place[]} places
 * @returns {[title: string, links: Link[]][]}
 */
function sections(places) {
  /** @param {...string} kinds */
  const links = (...kinds) =>
    places
      .filter(({ kind }) => kinds.includes(kind))
      .map(({ key, kind, title, count, items, group }) => {
        const picture = group ? square(items[0].id) : icon(kind === "all" ? "inbox" : "spark");
        return { key, title, count, picture };
      });
  const slider = { key: MISS_RATE, title: "Miss rate", count: 0, picture: icon("slider") };
  if (!hasModel()) return [["", links("all")]];
  return [
    ["", [...links("all", "next"), ...(store.model.is_multi_label ? [] : [slider])]],
    ["Needs you", links("unsorted", "new", "uncertain")],
    ["Sorted", links("class", "aside")],
  ];
}

/**
 * The arrows move through the list, which is one stop for Tab: it may have hundreds of classes.
 * @param {KeyboardEvent & {currentTarget: HTMLElement}} event
 */
function moveFocus(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  const links = [...event.currentTarget.querySelectorAll("a")];
  links[links.indexOf(/** @type {HTMLAnchorElement} */ (event.target)) + step]?.focus();
  event.preventDefault();
}

/**
 * @param {import("./places.js").Place[]} places
 * @param {string} current
 */
export function sidebar(places, current) {
  const shown = sections(places).filter(([, links]) => links.length);
  /** @param {Link} link */
  const row = ({ key, title, count, picture }) =>
    h(
      "a",
      {
        key,
        href: addressOf("inbox", key),
        tabIndex: key === current ? 0 : -1,
        "aria-current": key === current ? "true" : null,
      },
      h("span.lead", {}, picture),
      h("span.title", {}, title),
      count && h("span.figures", {}, number(count)),
    );
  /** @param {Link} link */
  const option = ({ key, title, count }) =>
    h("option", { key, value: key }, count ? `${title} (${number(count)})` : title);
  return [
    h(
      "nav.places",
      { "aria-label": "Groups", onkeydown: moveFocus },
      shown.map(([title, links]) => [title && h("h2.eyebrow", {}, title), links.map(row)]),
    ),
    h(
      "select.places-menu",
      { "aria-label": "Group", value: current, onchange: ({ currentTarget }) => go("inbox", currentTarget.value) },
      shown.map(([label, links]) => (label ? h("optgroup", { label }, links.map(option)) : links.map(option))),
    ),
  ];
}
