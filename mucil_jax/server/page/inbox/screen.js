// The screen on which photos that are not learned yet are sorted, accepted, labelled, and made into new classes.
import { deleteUploads, learn } from "../core/changes.js";
import { h } from "../core/dom.js";
import { memo } from "../core/lists.js";
import { go } from "../core/router.js";
import { canChange, hasModel, store } from "../core/store.js";
import { number } from "../core/words.js";
import { button } from "../parts/controls.js";
import { dropping } from "../parts/dropping.js";
import { Grid } from "../parts/grid.js";
import { keyHints, Labeller } from "../parts/labeller.js";
import { Selection } from "../parts/selection.js";
import { missRate } from "./missrate.js";
import { nothingChosen, panelTop } from "./panel.js";
import { idsOf, placesOf } from "./places.js";
import { MISS_RATE, sidebar } from "./sidebar.js";
import { burstTag, guessedFrames, hasGuess, looksOf, open } from "./tiles.js";
import { add, emptyInbox, top } from "./top.js";

/** @typedef {import("./places.js").Place} Place */

/** @returns {PageScreen} */
export function inbox() {
  const selection = new Selection();
  const labeller = new Labeller(selection, () => grid.focus());
  /** @type {Grid<import("./places.js").Item>} */
  const grid = new Grid({ open, overlay: burstTag, keys: { l: () => labeller.focus() } });
  const slider = missRate();
  const places = memo(placesOf);
  const options = { joinsBursts: true, isLarge: false };
  let last = { key: "", at: 0 };

  /**
   * The place that the address names. Once a group has been dealt with, the one after it takes its place.
   * @param {string} key
   */
  function placeAt(key) {
    const all = places(store.inbox, options.joinsBursts);
    const at = all.findIndex((place) => place.key === key);
    if (at >= 0) last = { key, at };
    if (at >= 0 || key === MISS_RATE) return all[Math.max(at, 0)];
    const after = all[Math.min(last.at, all.length - 1)];
    const next = key === last.key && after.group ? after : all[0];
    go("inbox", next.key, { replace: true });
    return next;
  }

  /** @type {(text: string, name: keyof typeof options) => View} */
  function option(text, name) {
    const onchange = () => {
      options[name] = !options[name];
    };
    return h("label.row", {}, h("input", { type: "checkbox", checked: options[name], onchange }), text);
  }

  /** @param {Place} place */
  function photos(place) {
    if (!place.items.length) return nothingChosen();
    const selectAll = () => {
      selection.add(place.items);
      grid.focus();
    };
    const tools = [
      place.items.some(({ best }) => best.burst) && option("Bursts as one", "joinsBursts"),
      option("Large", "isLarge"),
      canChange() && button(`Select all ${number(place.count)}`, selectAll, { class: "small" }),
    ];
    return [
      panelTop(place),
      h("div.row.apart", {}, canChange() && keyHints(), h("div.row.grid-tools", {}, tools)),
      grid.view(place.items, place.title, {
        ...looksOf(place, options.isLarge),
        selection: canChange() ? selection : null,
      }),
    ];
  }

  return {
    view(detail) {
      const all = places(store.inbox, options.joinsBursts);
      const isSlider = detail === MISS_RATE && hasModel();
      const place = placeAt(detail);
      if (!all[0].count && !isSlider) return [top(0), emptyInbox()];
      const panel = h("section.stack.panel", {}, isSlider ? slider() : photos(place));
      return [
        top(all[0].count),
        h("div.workbench", canChange() ? dropping(add) : {}, sidebar(all, isSlider ? MISS_RATE : place.key), panel),
      ];
    },

    bar(detail) {
      const items = detail === MISS_RATE ? [] : selection.among(placeAt(detail).items);
      const ids = idsOf(items);
      const guessed = items.flatMap(guessedFrames);
      const uploads = ids.filter((id) => store.photos.get(id)?.is_upload);
      const accept = () => {
        grid.focus();
        const pairs = guessed.map(({ id, labels }) => /** @type {[string, string[]]} */ ([id, labels]));
        return selection.spend(items.filter(hasGuess), () => learn(pairs, { isByHand: false }));
      };
      return labeller.view(
        items,
        ids,
        guessed.length && button(`Accept ${number(guessed.length)} as guessed`, accept, { icon: "check" }),
        uploads.length &&
          button(`Delete ${number(uploads.length)}`, () => deleteUploads(uploads), { kind: "danger", icon: "trash" }),
      );
    },
  };
}
