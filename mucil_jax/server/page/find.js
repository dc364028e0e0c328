// The screen on which any phrase is looked for, and parts are taught by clicking on them.
import { button, counted, el, empty, field, fill, form, heading, present, quiet, ring } from "./elements.js";
import { paged, thumbnail } from "./grid.js";
import { canChange, change, classNames, run, state } from "./model.js";

const KEY_STEP = 0.04;
/** @type {{phrase: string, rows: Finding[] | null}} */
let last = { phrase: "", rows: null };

/**
 * A photo in which a click, or the arrow keys, put one mark.
 * @param {Finding} row
 * @param {Map<string, Point>} marks
 * @param {() => void} onMark
 */
function markable(row, marks, onMark) {
  const rings = el("div", {}, row.seen && ring(row.x, row.y));
  const frame = el("div.frame", {}, thumbnail(row.id, 480), rings);
  /** @type {(x: number, y: number) => void} */
  const mark = (x, y) => {
    const [across, down] = [x, y].map((share) => Math.min(1, Math.max(0, share)));
    marks.set(row.id, { photo: row.id, x: across, y: down });
    fill(rings, ring(across, down)).className = "mine";
    onMark();
  };
  if (canChange()) {
    const attributes = {
      tabindex: "0",
      role: "button",
      "aria-label": "Mark the part: click it, or use the arrow keys",
    };
    for (const [name, value] of Object.entries(attributes)) frame.setAttribute(name, value);
    frame.onclick = ({ clientX, clientY }) => {
      const { left, top, width, height } = frame.getBoundingClientRect();
      mark((clientX - left) / width, (clientY - top) / height);
    };
    frame.onkeydown = (event) => {
      const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], " ": [0, 0] }[
        event.key
      ];
      if (!step) return;
      event.preventDefault();
      const { x, y } = marks.get(row.id) ?? row;
      mark(x + KEY_STEP * step[0], y + KEY_STEP * step[1]);
    };
  }
  const caption = el(
    "small",
    {},
    el("a", { href: `#try/${row.id}` }, present(state.photos.get(row.id)).label ?? "inbox"),
  );
  return el(row.seen ? "figure.found" : "figure.found.unseen", {}, frame, caption);
}

/** @param {HTMLElement} screen */
export function find(screen) {
  const top = heading("Find", "Look for any phrase in the learned photos and the inbox.");
  if (!state.model.can_see) {
    return fill(
      screen,
      top,
      empty("This model cannot tell what is seen", "Learn a new one with the default method, region_votes."),
    );
  }
  const phrase = field("A phrase, such as: a long beak", { required: true, value: last.phrase, className: "wide" });
  /** @param {string} text */
  const search = async (text) => {
    const rows = await run("find", { phrase: text });
    if (rows) last = { phrase: text, rows };
    if (location.hash === "#find") dispatchEvent(new Event("hashchange"));
  };
  /** @type {Map<string, Point>} */
  const marks = new Map();
  const part = field("The part, such as: beak", { required: true, value: last.phrase.split(" ").at(-1) });
  const teach = async () => {
    if (await change("edit", { points: [...marks.values()].map((it) => ({ ...it, part: part.value })) }))
      await search(last.phrase);
  };
  const count = el("strong");
  const bar = el(
    "div.selection",
    { hidden: true },
    count,
    form("Teach this part", teach, part),
    button("Clear", () => find(screen)),
  );
  const onMark = () => {
    bar.hidden = false;
    fill(count, `${counted(marks.size, "photo")} marked`);
  };

  const rows = last.rows?.filter(({ id }) => state.photos.has(id));
  const seen = rows?.filter((it) => it.seen) ?? [];
  /** @type {(title: string, own: Finding[]) => Child} */
  const grid = (title, own) =>
    own.length && [el("h3", {}, title), paged(own, (it) => markable(it, marks, onMark), el("div.grid.loose"))];
  const concepts = [...new Set(classNames().flatMap((name) => state.model.classes[name].slice(0, 3)))].slice(0, 15);
  fill(
    screen,
    top,
    form("Find", () => search(phrase.value), phrase),
    el(
      "div.chips",
      {},
      concepts.map((it) => button(it, () => search(it), "chip")),
    ),
    rows && [
      canChange() && quiet("Is a ring in the wrong place? Click on the part in about five photos, and teach it."),
      seen.length
        ? grid("Seen, the best first", seen)
        : empty("Not seen in any photo", "Try other words, or a plainer part."),
      grid("Not seen, but closest", rows.filter((it) => !it.seen).slice(0, 12)),
    ],
    bar,
  );
}
