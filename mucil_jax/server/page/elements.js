// Building the page's parts. Text only ever becomes text nodes, so a name cannot act as markup.

/**
 * Returns a value that has to be there, and throws if it is not.
 * @template Value
 * @param {Value | null | undefined} value
 */
export function present(value) {
  if (value === null || value === undefined) throw new Error("The page has lost track of the model. Load it again.");
  return value;
}

/** @param {string} id */
export const byId = (id) => present(document.getElementById(id));

/**
 * Makes an element from "tag.class.class", its properties, and its children.
 * @template {string} Description
 * @param {Description} description
 * @param {Properties<ElementOf<Description>>} properties
 * @param {...Child} children
 * @returns {ElementOf<Description>}
 */
export function el(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = /** @type {ElementOf<Description>} */ (document.createElement(tag));
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "list" || key === "role") element.setAttribute(key, String(value));
    else Object.assign(element, { [key]: value });
  }
  return fill(element, children);
}

/**
 * Replaces an element's children. Lists are flattened, and what is false or missing is left out.
 * @template {Element} Parent
 * @param {Parent} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const flat = /** @type {unknown[]} */ (children).flat(Infinity);
  element.replaceChildren(.../** @type {(Node | string)[]} */ (flat.filter(Boolean)));
  return element;
}

/** @type {(text: string, onclick: () => unknown, kind?: string) => HTMLButtonElement} */
export const button = (text, onclick, kind = "plain") => el(`button.${kind}`, { type: "button", onclick }, text);
/** @param {...Child} text */
export const quiet = (...text) => el("p.quiet", {}, text);
/** @type {(title: string, ...lead: Child[]) => HTMLElement} */
export const heading = (title, ...lead) => el("div.heading", {}, el("h1", {}, title), quiet(lead));
/** @type {(screen: string, text: string) => HTMLElement} */
export const link = (screen, text) => el("a", { href: `#${screen}` }, text);
/** @type {(title: string, ...advice: Child[]) => HTMLElement} */
export const empty = (title, ...advice) => el("div.empty", {}, el("h2", {}, title), el("p", {}, advice));
/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;
/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
/** @param {string} text */
export const lines = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/**
 * Maps each key to the list of the items that have it.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => string} keyOf
 */
export function grouped(items, keyOf) {
  /** @type {Map<string, Item[]>} */
  const groups = new Map(items.map((item) => [keyOf(item), []]));
  for (const item of items) groups.get(keyOf(item))?.push(item);
  return groups;
}

/** @type {(label: string, properties?: Properties<HTMLInputElement>) => HTMLInputElement} */
export const field = (label, properties = {}) =>
  el("input", { placeholder: label, "aria-label": label, autocomplete: "off", ...properties });
/** @type {typeof field} */
export const classField = (label, properties = {}) => field(label, { list: "classes-list", ...properties });

/**
 * A row of fields with one main button. Enter submits it.
 * @param {string} action
 * @param {() => unknown} submit
 * @param {...Child} fields
 */
export function form(action, submit, ...fields) {
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return el("form.row", { onsubmit }, fields, el("button.primary", {}, action));
}

/** @param {number} share */
export function meter(share) {
  const bar = el("span");
  bar.style.width = percent(share);
  return el("span.meter", { "aria-hidden": "true" }, bar);
}

/**
 * A ring on a picture, at shares of its sides.
 * @param {number} x
 * @param {number} y
 */
export function ring(x, y) {
  const mark = el("span.ring");
  Object.assign(mark.style, { left: `${100 * x}%`, top: `${100 * y}%` });
  return mark;
}

/**
 * Asks a question in a dialog, and gives whether it was confirmed. The caller reads its own fields afterwards.
 * @param {string} title
 * @param {string} action
 * @param {...Child} contents
 * @returns {Promise<boolean>}
 */
export function ask(title, action, ...contents) {
  const dialog = el("dialog", { "aria-label": title });
  const buttons = el(
    "div.row.end",
    {},
    button("Cancel", () => dialog.close()),
    el("button.primary", { value: "yes" }, action),
  );
  document.body.append(fill(dialog, el("form", { method: "dialog" }, el("h2", {}, title), contents, buttons)));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/**
 * Shows a message until it is dismissed. Good news also goes by itself.
 * @param {"done" | "warning" | "error"} kind
 * @param {...Child} contents
 */
export function notice(kind, ...contents) {
  const box = el(`div.notice.${kind}`, { role: kind === "error" ? "alert" : "status" });
  const close = el("button.close", { "aria-label": "Dismiss", onclick: () => box.remove() }, "×");
  const notices = byId("notices");
  for (const old of notices.querySelectorAll(".notice:not(.job)")) old.remove();
  notices.append(fill(box, el("div", {}, contents), close));
  if (kind === "done") setTimeout(() => box.matches(":hover, :focus-within") || box.remove(), 12000);
}

/**
 * Shows a bar for slow work, and returns how to move it on and how to take it away.
 * @param {string} title
 * @param {() => unknown} cancel
 */
export function progressBar(title, cancel) {
  const [step, bar] = [el("span.quiet"), el("progress", { "aria-label": title })];
  const stop = button("Cancel", () => {
    Object.assign(stop, { disabled: true, textContent: "Cancelling…" });
    cancel();
  });
  const box = el("div.notice.job", {}, el("div", {}, el("strong", {}, title), " ", step, bar), stop);
  byId("notices").append(box);
  /** @type {(message: string, done?: number | null, total?: number | null) => void} */
  const show = (message, done, total) => {
    step.textContent = total ? `${message} ${done} of ${total}` : message;
    if (total && (done ?? 0) < total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
  };
  return { show, remove: () => box.remove() };
}
