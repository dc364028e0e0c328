// Messages: each shows at the foot of the window, and stays in a list that the bell opens.
import { h, redraw } from "../core/dom.js";
import { number } from "../core/words.js";
import { button, empty, iconButton } from "./controls.js";
import { ask } from "./dialog.js";
import { icon } from "./icons.js";

const LINES_SHOWN = 3;
const NOTICES_SHOWN = 2;
const NOTICES_KEPT = 100;
const GOOD_NEWS_MILLISECONDS = 8000;

/**
 * @typedef {object} Notice
 * @property {"done" | "warning" | "error"} kind
 * @property {string[]} lines
 * @property {number} time
 * @property {boolean} isShown
 * @property {Child} [action]
 */

const STORAGE_KEY = `notices ${location.pathname}`;
/** @type {Notice[]} */
let notices = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]");
let unread = 0;

/**
 * Tells the user something. Good news goes by itself, and the rest stays until it is dismissed.
 * @param {Notice["kind"]} kind
 * @param {string | string[]} text One or more lines.
 * @param {Child} [action] A link or button to show under them.
 */
export function notice(kind, text, action) {
  const lines = [text].flat();
  const time = Math.max(Date.now(), (notices.at(-1)?.time ?? 0) + 1);
  const added = { kind, lines, time, action, isShown: true };
  for (const old of notices)
    if ((kind === "done" && old.kind === kind) || String(old.lines) === String(lines)) old.isShown = false;
  notices = [...notices, added].slice(-NOTICES_KEPT);
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(notices.map((it) => ({ ...it, action: null, isShown: false }))));
  if (kind !== "done") unread += 1;
  else
    setTimeout(
      () => document.querySelector(".notice:is(:hover, :focus-within)") || hide(added),
      GOOD_NEWS_MILLISECONDS,
    );
  redraw();
}

/**
 * Whether the list has a line already.
 * @param {string} line
 */
export const wasTold = (line) => notices.some((it) => it.lines.includes(line));

/** @param {Notice} it */
function hide(it) {
  it.isShown = false;
  redraw();
}

/** @type {(it: Notice, lines: string[], ...more: Child[]) => Child} */
const wording = (it, lines, ...more) => [
  icon(it.kind === "done" ? "check" : "warning"),
  h(
    "div.words",
    {},
    lines.map((line) => h("p", {}, line)),
    more,
  ),
];

function showAll() {
  unread = 0;
  for (const it of notices) it.isShown = false;
  const rows = notices.map((it) => {
    const time = h("small", {}, new Date(it.time).toLocaleTimeString([], { timeStyle: "short" }));
    return h("li.message", { class: it.kind }, wording(it, it.lines, time));
  });
  ask(
    "Messages",
    null,
    rows.length ? h("ul.messages", { tabIndex: 0 }, rows.reverse()) : empty("bell", "No messages yet"),
  );
}

/** The button that opens the list, with the number of warnings since it was last opened. */
export const bell = () =>
  button(unread && h("span.count", {}, number(unread)), showAll, {
    kind: "ghost",
    class: "square bell",
    icon: "bell",
    title: "Messages",
    "aria-label": unread ? `Messages, ${unread} new` : "Messages",
  });

/** The latest notices that have not been dismissed. */
export const shownNotices = () =>
  notices
    .filter((it) => it.isShown)
    .slice(-NOTICES_SHOWN)
    .map((it) => {
      const hidden = it.lines.length - LINES_SHOWN;
      const more = hidden > 0 && button(`${number(hidden)} more`, showAll, { class: "small" });
      return h(
        "div.notice.message",
        { key: it.time, class: it.kind, role: it.kind === "error" ? "alert" : "status" },
        wording(it, it.lines.slice(0, LINES_SHOWN), (it.action || more) && h("div.row", {}, it.action, more)),
        iconButton("close", "Dismiss", () => hide(it)),
      );
    });
