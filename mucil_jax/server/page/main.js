// Shows the screen that the address names, and shows it again when the model changes.
import { classes } from "./classes.js";
import { button, byId, counted, el, empty, fill, link, notice, percent, present } from "./elements.js";
import { find } from "./find.js";
import { inbox } from "./inbox.js";
import { canChange, classNames, events, refresh, state } from "./model.js";
import { review } from "./review.js";
import { teach } from "./teach.js";
import { tryPhoto } from "./try.js";

/** @type {Map<string, (screen: HTMLElement, detail: string) => unknown>} */
const SCREENS = new Map(Object.entries({ teach, try: tryPhoto, inbox, review, find, classes }));
const main = byId("screen");
/** @param {Error} error */
const failure = (error) =>
  empty(
    "That did not work",
    error.message,
    " ",
    button("Try again", () => location.reload()),
  );

/** @param {string} name */
function drawFrame(name) {
  const { revision, score } = state.model;
  const facts = revision === null ? ["a new model"] : [counted(classNames().length, "class"), `revision ${revision}`];
  if (score?.accuracy != null && classNames().length > 1) facts.splice(1, 0, `${percent(score.accuracy)} right`);
  document.title = `${state.model.name} · mucil`;
  fill(byId("name"), state.model.name);
  fill(byId("facts"), [...facts, ...(canChange() ? [] : ["read-only"])].join(" · "));
  fill(
    byId("classes-list"),
    classNames().map((value) => el("option", { value })),
  );
  fill(
    byId("footer"),
    "Photos go only to the machine that serves this page. ",
    el("a", { href: "docs" }, "The HTTP API"),
  );
  for (const tab of document.querySelectorAll("nav a")) {
    tab.setAttribute("aria-current", tab.getAttribute("href") === `#${name}` ? "page" : "false");
  }
}

async function draw() {
  if (!state.model) return;
  const hasModel = state.model.revision !== null;
  if (!SCREENS.has(location.hash.slice(1).split("/")[0])) history.replaceState(null, "", hasModel ? "#try" : "#teach");
  const [name, detail = ""] = location.hash.slice(1).split("/");
  drawFrame(name);
  // A new element each time, so that a slow screen which is still loading draws into one that is gone.
  const screen = el("div");
  const hadFocus = main.contains(document.activeElement);
  fill(main, screen);
  try {
    if (hasModel || name === "teach") await present(SCREENS.get(name))(screen, decodeURIComponent(detail));
    else
      fill(screen, empty("The model has not learned anything yet", link("teach", "Teach it a few classes"), " first."));
  } catch (error) {
    fill(screen, failure(/** @type {Error} */ (error)));
  }
  /** @type {HTMLElement | null} */
  const firstPhoto = screen.querySelector("[role=option]");
  if (hadFocus) (firstPhoto ?? main).focus({ preventScroll: true });
}

events.addEventListener("change", draw);
addEventListener("hashchange", draw);
addEventListener("unhandledrejection", ({ reason }) => notice("error", reason.message ?? String(reason)));
// The command line may have changed the model meanwhile.
addEventListener("focus", () => state.model && refresh());
// A photo that misses the drop zone would otherwise replace the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
refresh().catch((error) => fill(main, failure(error)));
