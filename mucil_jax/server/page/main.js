// Draws the frame, and the screen that the address names. A screen that has been visited stays in the page, hidden.
import { audit } from "./audit/screen.js";
import { classes } from "./classes/screen.js";
import { Refusal } from "./core/api.js";
import { byId, h, onRedraw, patch, redraw } from "./core/dom.js";
import { watch } from "./core/jobs.js";
import { addressOf, arrive, leave, route } from "./core/router.js";
import { hasModel, store } from "./core/store.js";
import { sentence } from "./core/words.js";
import { find } from "./find/screen.js";
import { inbox } from "./inbox/screen.js";
import { empty } from "./parts/controls.js";
import { header } from "./parts/header.js";
import { jobBars } from "./parts/jobbar.js";
import { notice, shownNotices } from "./parts/notices.js";
import { review } from "./review/screen.js";
import { teach } from "./teach/screen.js";
import { tryPhoto } from "./try/screen.js";

const SCREENS = { teach, try: tryPhoto, inbox, review, audit, find, classes };
const NAMES = /** @type {(keyof typeof SCREENS)[]} */ (Object.keys(SCREENS));
const NEED_NO_MODEL = ["teach", "inbox"];

/** @type {Map<string, {element: HTMLElement, screen: PageScreen, loadedFor: unknown[]}>} */
const mounted = new Map();
let shownAddress = "";

/** @param {keyof typeof SCREENS} name */
function mount(name) {
  const element = Object.assign(document.createElement("div"), {
    id: `screen-${name}`,
    className: "screen",
    tabIndex: -1,
  });
  const own = { element, screen: SCREENS[name](), loadedFor: [] };
  if (!mounted.size) byId("screens").replaceChildren();
  byId("screens").append(element);
  mounted.set(name, own);
  return own;
}

const untaught = () =>
  empty(
    "teach",
    "The model has not learned anything yet",
    "Start with two or more classes, and ten or so photos of each.",
    h("a.button.primary", { href: addressOf("teach") }, "Teach it a few classes"),
  );

/** @param {Child} bar */
function drawDock(bar) {
  const notices = h("div.notices", { "aria-live": "polite" }, shownNotices(), jobBars());
  patch(byId("dock"), [notices, bar && h("section.bar", { "aria-label": "Actions" }, bar)]);
}

function draw() {
  if (!store.model) return drawDock(null);
  const name = NAMES.find((it) => it === route().screen) ?? (hasModel() ? "try" : "teach");
  if (name !== route().screen) history.replaceState(null, "", addressOf(name));
  const { detail } = route();
  const own = mounted.get(name) ?? mount(name);
  const hasMoved = location.hash !== shownAddress;
  if (hasMoved) leave(shownAddress);
  for (const { element } of mounted.values()) element.hidden = element !== own.element;

  const isReady = hasModel() || NEED_NO_MODEL.includes(name);
  const shownFor = [store.model, store.photos];
  if (isReady && (hasMoved || shownFor.some((it, at) => it !== own.loadedFor[at]))) {
    own.loadedFor = shownFor;
    Promise.resolve(own.screen.load?.(detail)).finally(redraw);
  }
  document.title = `${sentence(name)} · ${store.model.name} · mucil`;
  patch(byId("top"), header(NAMES, name));
  patch(own.element, isReady ? own.screen.view(detail) : untaught());
  drawDock(isReady && own.screen.bar?.(detail));
  if (hasMoved && shownAddress) arrive(location.hash, own.element);
  shownAddress = location.hash;
}

onRedraw(draw);
addEventListener("hashchange", redraw);
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Refusal) event.preventDefault();
  notice("error", event.reason?.message ?? String(event.reason));
});
// A photo that misses a drop zone would otherwise replace the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
document.addEventListener("visibilitychange", watch);
new ResizeObserver(([{ target }]) =>
  requestAnimationFrame(() => document.documentElement.style.setProperty("--dock", `${target.clientHeight}px`)),
).observe(byId("dock"));
watch();
