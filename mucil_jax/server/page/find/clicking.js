// The view in which a part is named, checked, and then clicked on in a few photos.
import { get, Refusal } from "../core/api.js";
import { h } from "../core/dom.js";
import { Draft } from "../core/drafts.js";
import { addressOf } from "../core/router.js";
import { isChanging, store } from "../core/store.js";
import { counted } from "../core/words.js";
import { button, caution, field, heading, quiet } from "../parts/controls.js";
import { filmstrip, photoButtons } from "../parts/filmstrip.js";
import { icon } from "../parts/icons.js";
import { framed, largePicture, pointOf, ring, stepOf, within } from "../parts/marks.js";

export function clicking() {
  const draft = new Draft("part_learned", { part: "", points: /** @type {Record<string, number[]>} */ ({}) });
  /** @type {{text: string, stamp: string, part?: Part, refusal?: string} | null} What the server said of a name. */
  let checked = null;
  let current = "";
  let offered = "";

  const marked = () => Object.keys(draft.value.points).filter((id) => store.photos.has(id));
  const verdict = () => (checked?.text === draft.value.part && checked.stamp === store.model.stamp ? checked : null);
  /** @param {Record<string, number[]>} points */
  const keep = (points) => {
    draft.value = { ...draft.value, points };
  };

  /** @param {string} text */
  async function check(text) {
    if (text !== draft.value.part) draft.value = { ...draft.value, part: text };
    if (!text.trim() || verdict()?.part) return;
    const asked = { text, stamp: store.model.stamp };
    const answer = await get(`parts?${new URLSearchParams({ name: text })}`).then(
      (part) => ({ part }),
      (error) => {
        if (error instanceof Refusal) return { refusal: error.message };
        throw error;
      },
    );
    if (text === draft.value.part) checked = { ...asked, ...answer };
  }

  /**
   * Offers a search's part once, unless marks for another are waiting.
   * @param {string} part
   */
  function load(part) {
    const isNew = part !== offered && !marked().length;
    offered = part;
    return check(isNew ? part : draft.value.part);
  }

  /** @param {Part} part */
  async function teach({ name }) {
    const points = marked().map((photo) => ({
      photo,
      part: name,
      x: draft.value.points[photo][0],
      y: draft.value.points[photo][1],
    }));
    await draft.send({ points });
  }

  /** @type {(id: string, guess: Match | undefined) => View} */
  function photo(id, guess) {
    const { [id]: own, ...others } = draft.value.points;
    /** @param {number[]} point */
    const mark = (point) => verdict()?.part && keep({ ...others, [id]: point.map((it) => within(it)) });
    /** @param {KeyboardEvent} event */
    const onkeydown = (event) => {
      const step = stepOf(event) ?? ([" ", "Enter"].includes(event.key) && [0, 0]);
      const [x, y] = own ?? [guess?.x ?? 0.5, guess?.y ?? 0.5];
      if (step) mark([x + step[0], y + step[1]]);
      else if (event.key === "Delete" || event.key === "Backspace") keep(others);
      else return;
      event.preventDefault();
    };
    return framed(
      largePicture(id),
      {
        class: verdict()?.part ? "marking" : "locked",
        role: "application",
        tabIndex: 0,
        "aria-label": "Mark the part: click on it, or move the mark with the arrow keys",
        onclick: (event) => mark(pointOf(event)),
        onkeydown,
      },
      own ? ring(own[0], own[1], "mine") : guess?.seen && ring(guess.x, guess.y),
    );
  }

  function consequences() {
    const { part, refusal } = verdict() ?? {};
    if (!part) return refusal ? caution(refusal) : quiet("Name the part before you click.");
    if (!part.concepts.length) return quiet(`No concept changes. Find will use your clicks for “${part.name}”.`);
    return [
      quiet(
        `Your clicks will replace where the model looks for ${counted(part.concepts.length, "concept")}. For fewer, name the part more closely.`,
      ),
      h(
        "ul.chips",
        {},
        part.concepts.map((it) => h("li.chip", {}, it)),
      ),
    ];
  }

  /** @param {Match[]} rows The last search's, which give the order and the model's own guesses. */
  function view(rows) {
    const ids = rows.length ? rows.map((it) => it.id) : [...store.photos.keys()];
    if (!store.photos.has(current)) current = ids[0] ?? "";
    /** @param {string} id */
    const choose = (id) => {
      current = id;
    };
    const strip = { current, choose, marked: marked() };
    const { [current]: own, ...others } = draft.value.points;
    const name = field("The part, such as: beak", {
      value: draft.value.part,
      oninput: ({ currentTarget }) => check(currentTarget.value),
    });
    return [
      heading(
        "Teach a part",
        "Click on it in about five photos.",
        h("a.button", { href: addressOf("find") }, icon("back"), "Results"),
      ),
      h(
        "div.easel.clicking",
        {},
        h(
          "section.card.stack.tight.naming",
          {},
          h("label.stack.tight", {}, h("span.eyebrow", {}, "The part"), name),
          h("div.stack.tight", { role: "status" }, consequences()),
        ),
        h(
          "section.card.stack.tight",
          {},
          current
            ? [photo(current, rows[ids.indexOf(current)]), filmstrip(ids, strip)]
            : quiet("There is no photo to click on. Add some in the Inbox."),
        ),
        h(
          "section.card.stack.tight",
          {},
          h("p.eyebrow", {}, "Marked"),
          strip.marked.length
            ? photoButtons(strip.marked, strip)
            : quiet("None yet. A yellow ring is the model's own guess."),
          own && button("Remove this mark", () => keep(others), { class: "small" }),
          h("p.key-hint", {}, "On the photo, arrows move the mark, and ", h("kbd", {}, "Delete"), " removes it."),
        ),
      ),
    ];
  }

  function bar() {
    const part = verdict()?.part;
    const isReady = !!part && marked().length > 0 && !isChanging();
    return [
      h("strong", { role: "status" }, `${counted(marked().length, "photo")} marked`),
      h(
        "div.row",
        {},
        marked().length && button("Clear", () => keep({}), { kind: "ghost" }),
        button("Teach this part", () => part && isReady && teach(part), { kind: "primary", "aria-disabled": !isReady }),
      ),
    ];
  }

  return { load, view, bar, marked, settle: () => draft.settle()?.part };
}
