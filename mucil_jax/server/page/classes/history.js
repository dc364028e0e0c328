// The card that lists the model's changes, the latest first.
import { h } from "../core/dom.js";
import { store } from "../core/store.js";
import { number, percent, spokenText } from "../core/words.js";
import { badge, button, quiet } from "../parts/controls.js";

const AT_FIRST = 6;
const MOST_LINES = 50;

/** @param {Overview["history"][number]} change */
function row({ revision, summary, undone, accuracy }) {
  const [first, ...rest] = summary.map(spokenText);
  const more = [
    rest.slice(0, MOST_LINES).map((line) => quiet(line)),
    rest.length > MOST_LINES && quiet(`And ${number(rest.length - MOST_LINES)} more.`),
  ];
  return h(
    "li",
    { key: revision, class: undone && "undone" },
    h("span.count", {}, h("span.unseen", {}, "Revision "), number(revision)),
    rest.length ? h("details", {}, h("summary", {}, first), more) : h("p", {}, first),
    h(
      "span.row.end",
      {},
      undone ? badge("Undone") : revision === store.model.revision && badge("Now", "good"),
      accuracy != null && h("span.quiet.figures", {}, `${percent(accuracy)} right`),
    ),
  );
}

export function historyCard() {
  let showsAll = false;
  const toggle = () => {
    showsAll = !showsAll;
  };
  return () => {
    const { history } = store.model;
    const all =
      history.length > AT_FIRST &&
      button(showsAll ? "Show the latest" : `Show all ${number(history.length)}`, toggle, { class: "small" });
    const rows = history
      .slice(showsAll ? 0 : -AT_FIRST)
      .reverse()
      .map(row);
    return h(
      "section.card.stack.tight",
      {},
      h("div.row.apart", {}, h("h2", {}, "History"), all),
      h("ol.history", {}, rows),
    );
  };
}
