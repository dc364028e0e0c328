// The screen on which photos that are not learned yet are sorted, accepted, labelled, and made into new classes.
import { deleteUploads, learn } from "../core/changes.js";
import { h } from "../core/dom.js";
import { run } from "../core/jobs.js";
import { memo } from "../core/lists.js";
import { go } from "../core/router.js";
import { canChange, hasModel, store } from "../core/store.js";
import { upload } from "../core/uploading.js";
import { number } from "../core/words.js";
import { button, empty, heading } from "../parts/controls.js";
import { choosers, dropping, dropZone } from "../parts/dropping.js";
import { Grid } from "../parts/grid.js";
import { keyHints, Labeller } from "../parts/labeller.js";
import { Selection } from "../parts/selection.js";
import { missRate } from "./missrate.js";
import { isRunning, nothingChosen, panelTop } from "./panel.js";
import { idsOf, placesOf } from "./places.js";
import { offerResults } from "./results.js";
import { MISS_RATE, sidebar } from "./sidebar.js";
import { burstTag, guess, hasGuess, open, reason } from "./tiles.js";

/** @typedef {import("./places.js").Place} Place */

const sort = () => isRunning("sort") || run("sort", { names: store.inbox.names });

/** @param {Dropped[]} photos */
async function add(photos) {
  const { isWhole, arrived } = await upload(photos, { again: add });
  if (isWhole && arrived.length && hasModel()) await sort();
}

async function scan() {
  await run("inbox/scan", {});
  if (hasModel() && store.inbox.groups.some(({ kind }) => kind === "unsorted")) await sort();
}

/** @param {number} count Of the photos in the inbox. */
function top(count) {
  const { groups, is_stale: isStale, revision } = store.inbox;
  const folder = store.model.inbox_folder;
  const hasUnsorted = groups.some(({ kind }) => kind === "unsorted");
  const lead = [
    count && isStale ? "The model has changed since these were sorted." : "Photos that are not learned yet.",
    folder && [" From ", h("code", {}, folder), "."],
  ];
  const sortOptions = {
    kind: hasUnsorted ? /** @type {const} */ ("primary") : undefined,
    "aria-disabled": isRunning("sort"),
  };
  return heading(
    "Inbox",
    lead,
    count && canChange() && choosers(add),
    folder && canChange() && button("Look for new files", scan, { icon: "find" }),
    (count || [...store.photos.values()].some(({ source }) => source !== "model")) &&
      button("Download", offerResults, { icon: "download" }),
    count && hasModel() && button(revision === null ? "Sort" : "Sort again", sort, sortOptions),
  );
}

const emptyInbox = () =>
  canChange()
    ? dropZone(
        "The inbox is empty",
        [
          "Drop photos or folders here, to have them sorted. They are kept in ",
          h("code", {}, store.model.uploads_folder),
          ".",
        ],
        add,
      )
    : empty("inbox", "The inbox is empty");

/** @returns {PageScreen} */
export function inbox() {
  const selection = new Selection();
  const labeller = new Labeller(selection, () => grid.focus());
  /** @type {Grid<import("./places.js").Item>} */
  const grid = new Grid({ open, overlay: burstTag, keys: { l: () => labeller.focus() } });
  const slider = missRate();
  const places = memo(placesOf);
  let joinsBursts = true;
  let last = { key: "", at: 0 };

  /**
   * The place that the address names. Once a group has been dealt with, the one after it takes its place.
   * @param {string} key
   */
  function placeAt(key) {
    const all = places(store.inbox, joinsBursts);
    const at = all.findIndex((place) => place.key === key);
    if (at >= 0) last = { key, at };
    if (at >= 0 || key === MISS_RATE) return all[Math.max(at, 0)];
    const after = all[Math.min(last.at, all.length - 1)];
    const next = key === last.key && after.group ? after : all[0];
    go("inbox", next.key, { replace: true });
    return next;
  }

  function burstSwitch() {
    const onchange = () => {
      joinsBursts = !joinsBursts;
    };
    const hasBursts = store.inbox.groups.some(({ photos }) => photos.some(({ burst }) => burst));
    return (
      hasBursts && h("label.row", {}, h("input", { type: "checkbox", checked: joinsBursts, onchange }), "Bursts as one")
    );
  }

  /** @param {Place} place */
  function photos(place) {
    if (!place.items.length) return nothingChosen();
    const isNext = place.kind === "next";
    const hasCaption = isNext || (hasModel() && place.kind !== "new" && place.kind !== "unsorted");
    const looks = isNext
      ? { caption: reason, lines: 3, size: 13 }
      : { caption: hasCaption ? guess : undefined, lines: Number(hasCaption), size: 9.5 };
    const selectAll = () => {
      selection.add(place.items);
      grid.focus();
    };
    const tools = [
      burstSwitch(),
      canChange() && button(`Select all ${number(place.count)}`, selectAll, { class: "small" }),
    ];
    return [
      panelTop(place),
      h("div.row.apart", {}, canChange() && keyHints(), h("div.row.grid-tools", {}, tools)),
      grid.view(place.items, place.title, { ...looks, selection: canChange() ? selection : null }),
    ];
  }

  return {
    view(detail) {
      const all = places(store.inbox, joinsBursts);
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
      const guessed = items.filter(hasGuess).flatMap(({ rows }) => rows);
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
