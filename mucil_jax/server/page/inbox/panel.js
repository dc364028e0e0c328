// The top of one place: what its photos are, and what can be done with them all.
import { isBeingLearned, learn } from "../core/changes.js";
import { h } from "../core/dom.js";
import { run } from "../core/jobs.js";
import { canChange, hasModel, isRunning } from "../core/store.js";
import { counted, number, spokenList } from "../core/words.js";
import { button, empty, link, quiet } from "../parts/controls.js";
import { naming } from "./naming.js";
import { MISS_RATE } from "./sidebar.js";

/** @typedef {import("./places.js").Place} Place */

const NEXT_COUNT = 20;

/** @type {(text: string, kind?: "primary") => View} */
const chooseButton = (text, kind) =>
  button(text, () => isRunning("next") || run("next", { count: NEXT_COUNT }), {
    kind,
    "aria-disabled": isRunning("next"),
  });

export const nothingChosen = () =>
  empty(
    "spark",
    "Label the photos that teach the most",
    "The model picks those that it is unsure of, and those unlike anything that it knows.",
    chooseButton("Choose photos to label", "primary"),
  );

/** @type {(place: Place) => Child} */
function note({ kind, group }) {
  if (kind === "all" && !hasModel())
    return ["These can be sorted after the first lesson, under ", link("teach", "Teach"), "."];
  const seen = group?.seen.length ? ` Seen in them: ${group.seen.join("; ")}.` : "";
  return {
    all: "Nothing here is learned until you label or accept it.",
    next: "The most useful first. Select some, and label them.",
    unsorted: "Sort them for the model's guesses, or label them yourself.",
    new: `These are alike, and of no known class.${seen}`,
    uncertain: "The model is not sure of these. Select some, and label them.",
    class: "The model's guesses. Label any that are wrong, and then accept the rest.",
    aside: [`Surely ${spokenList(group?.labels ?? [])}, at your `, link("inbox", "miss rate", MISS_RATE), "."],
  }[kind];
}

/** @type {(place: Place) => Child} */
function action({ kind, group }) {
  if (kind === "next") return chooseButton("Choose again");
  if (!group || !canChange()) return null;
  const ids = group.photos.map(({ id }) => id).filter((id) => !isBeingLearned(id));
  if (!ids.length) return null;
  if (kind === "new") return naming(group, ids);
  if (kind !== "class" && kind !== "aside") return null;
  const accept = () =>
    learn(
      ids.map((id) => [id, group.labels]),
      { isByHand: false },
    );
  const text = `Accept ${ids.length > 1 ? "all " : ""}${number(ids.length)} as ${spokenList(group.labels)}`;
  return button(text, accept, { kind: "primary", icon: "check" });
}

/** @param {Place} place */
export const panelTop = (place) =>
  h(
    "div.panel-top",
    { key: place.key, class: place.kind },
    h(
      "div",
      {},
      h("h2.place-title", {}, place.title, " ", h("span.quiet.figures", {}, counted(place.count, "photo"))),
      quiet(note(place)),
    ),
    h("div.row", {}, action(place)),
  );
