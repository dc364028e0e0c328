// The page's address, as `#screen/detail`, and the scroll and focus that each address had when it was left.

/** @type {Map<string, {top: number, focus: Element | null}>} */
const places = new Map();
/** @type {Element | null} */
let lastFocus = null;

history.scrollRestoration = "manual";
addEventListener("focusin", ({ target }) => {
  if (target instanceof Element && target.closest("main")) lastFocus = target;
});

/** @type {(screen: string, detail?: string) => string} */
export const addressOf = (screen, detail = "") => `#${screen}${detail && `/${encodeURIComponent(detail)}`}`;

/** The screen and the detail that the address names. */
export function route() {
  const [screen, ...rest] = location.hash.slice(1).split("/");
  try {
    return { screen, detail: decodeURIComponent(rest.join("/")) };
  } catch {
    return { screen, detail: rest.join("/") };
  }
}

/**
 * Goes to a screen. With `replace`, Back skips the present address.
 * @param {string} screen
 */
export function go(screen, detail = "", { replace = false } = {}) {
  location[replace ? "replace" : "assign"](addressOf(screen, detail));
}

/**
 * Remembers the scroll and focus of an address, before another is drawn.
 * @param {string} address
 */
export function leave(address) {
  places.set(address, { top: scrollY, focus: lastFocus });
}

/**
 * Brings back the scroll and focus of an address, once it is drawn. On a first visit, focus that would be lost goes to
 * the `screen`.
 * @param {string} address
 * @param {HTMLElement} screen
 */
export function arrive(address, screen) {
  const { top = 0, focus } = places.get(address) ?? {};
  scrollTo(0, top);
  const active = document.activeElement;
  if (active instanceof HTMLElement && screen.contains(active) && active.offsetParent) return;
  const isKept = focus instanceof HTMLElement && screen.contains(focus) && focus.offsetParent;
  (isKept ? focus : screen).focus({ preventScroll: true });
}
