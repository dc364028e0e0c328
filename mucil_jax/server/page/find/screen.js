// The screen on which any phrase is looked for in all the photos.
import { get } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { run } from "../core/jobs.js";
import { memo } from "../core/lists.js";
import { addressOf, go } from "../core/router.js";
import { canChange, store } from "../core/store.js";
import { counted, number, spokenList } from "../core/words.js";
import { button, empty, field, form, heading, quiet, waiting } from "../parts/controls.js";
import { Grid } from "../parts/grid.js";
import { ring } from "../parts/marks.js";
import { clicking } from "./clicking.js";

const PHRASES_OFFERED = 12;
const TILE_SHAPE = 4 / 3;
const TEACHING = "part";

const finds = () => store.jobs.filter((job) => job.kind === "find");
const isSearching = () => finds().some((job) => job.state === "running");
/** Changes whenever the server's last search may have. */
const version = () => JSON.stringify([store.model.stamp, finds().map((job) => [job.id, job.state])]);

const split = memo((/** @type {Match[] | null} */ rows, /** @type {typeof store.photos} */ photos) => {
  const all = rows?.filter(({ id }) => photos.has(id)) ?? [];
  return { all, seen: all.filter((it) => it.seen), unseen: all.filter((it) => !it.seen) };
});

/** @param {Match} match */
function ringOnTile({ seen, x, y, shape }) {
  const [width, height] = [Math.min(1, shape / TILE_SHAPE), Math.min(1, TILE_SHAPE / shape)];
  return seen && ring(0.5 + (x - 0.5) * width, 0.5 + (y - 0.5) * height);
}

/** @param {Match} match */
function classOnTile({ id }) {
  const entry = store.photos.get(id);
  return h("strong.line", {}, entry?.label == null ? "Not learned" : spokenList(entry.labels));
}

/** Each class's first concepts, and then each one's second. */
const offeredPhrases = () =>
  [...new Set([0, 1, 2].flatMap((at) => Object.values(store.model.classes).flatMap((own) => own[at] ?? [])))].slice(
    0,
    PHRASES_OFFERED,
  );

/** @returns {PageScreen} */
export function find() {
  /** @type {Search & {stamp: string}} */
  let last = { phrase: "", part: "", rows: null, stamp: "" };
  let readFor = "";
  /** @type {string | null} */
  let typed = null;
  let showsUnseen = false;
  /** @type {Grid<Match>} */
  const grid = new Grid({
    open: ({ id }) => go("try", id),
    overlay: ringOnTile,
    caption: classOnTile,
    lines: 1,
    size: 10.5,
  });
  const teaching = clicking();
  /** Results are never shown for another model than the one that gave them. */
  const results = () => split(last.stamp === store.model.stamp ? last.rows : null, store.photos);

  async function read() {
    const own = version();
    const { stamp } = store.model;
    readFor = own;
    const search = await get("find");
    if (own === readFor) last = { ...search, stamp };
  }

  /** @param {string} phrase */
  async function search(phrase) {
    if (isSearching()) return;
    typed = phrase;
    showsUnseen = false;
    if (await run("find", { phrase })) await read();
  }

  /** @param {string} detail */
  async function load(detail) {
    const taught = teaching.settle()?.trim();
    if (taught) history.replaceState(null, "", addressOf("find"));
    await read();
    if (taught) await search(last.phrase.includes(taught) ? last.phrase : taught);
    else if (detail === TEACHING) await teaching.load(last.part);
  }

  function found() {
    const { all, seen, unseen } = results();
    if (isSearching()) return waiting("Looking…");
    if (!all.length && last.phrase && last.stamp === store.model.stamp && !last.rows) {
      const again = button("Look again", () => search(last.phrase), { kind: "primary" });
      return empty("find", "The model has changed", `What it found for “${last.phrase}” no longer holds.`, again);
    }
    if (!all.length)
      return empty(
        "find",
        "What are you looking for?",
        "Type a thing, a part or a place, or press one of the model's own concepts.",
      );
    /** @type {(text: string, count: number, isUnseen: boolean) => View} */
    const tab = (text, count, isUnseen) => {
      const press = () => {
        showsUnseen = isUnseen;
      };
      return button(`${text} · ${number(count)}`, press, { "aria-pressed": showsUnseen === isUnseen });
    };
    const rows = showsUnseen ? unseen : seen;
    const order = showsUnseen ? "The closest come first." : "The clearest come first, with a ring on the place.";
    return [
      h(
        "div.row.apart",
        {},
        h(
          "div",
          {},
          h(
            "h2",
            { role: "status" },
            `“${last.phrase}” is seen in ${number(seen.length)} of ${counted(all.length, "photo")}`,
          ),
          quiet(order),
        ),
        h("div.row", {}, tab("Seen", seen.length, false), tab("Not seen", unseen.length, true)),
      ),
      rows.length
        ? grid.view(rows, "Results")
        : !showsUnseen && empty("find", "Not seen in any photo", "Try other words, or teach the part by clicks."),
    ];
  }

  /** @param {string} detail */
  function view(detail) {
    const lead = "Look for any phrase, in the learned photos and in the inbox.";
    if (!store.model.can_see) {
      return [
        heading("Find", lead),
        empty("find", "This model cannot tell what is seen", "A new model with the default method can."),
      ];
    }
    if (readFor !== version()) read().finally(redraw); // A search has ended that this tab did not start.
    if (detail === TEACHING && canChange()) return teaching.view(results().all);
    const marks = teaching.marked().length;
    const toTeaching = h(
      "a.button",
      { href: addressOf("find", TEACHING) },
      "Teach a part by clicks",
      marks && h("span.count", {}, number(marks)),
    );
    /** @param {{currentTarget: HTMLInputElement}} event */
    const oninput = ({ currentTarget }) => {
      typed = currentTarget.value;
    };
    const text = typed ?? last.phrase;
    const phrase = field("A phrase, such as: a long beak", {
      class: "grow",
      required: true,
      pattern: ".*\\S.*",
      value: text,
      oninput,
    });
    const chips = offeredPhrases().map((it) => button(it, () => search(it), { class: "small phrase" }));
    return [
      heading("Find", lead, canChange() && toTeaching),
      h(
        "div.stack.tight",
        {},
        form("Find", () => search(text.trim()), phrase),
        h("div.chips.phrases", {}, chips),
      ),
      found(),
    ];
  }

  return { load, view, bar: (detail) => detail === TEACHING && store.model.can_see && canChange() && teaching.bar() };
}
