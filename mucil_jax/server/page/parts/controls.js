// The small parts that every screen is made of.
import { h } from "../core/dom.js";
import { addressOf } from "../core/router.js";
import { percent } from "../core/words.js";
import { icon } from "./icons.js";

/**
 * @typedef {import("./icons.js").IconName} IconName
 * @typedef {Properties<HTMLButtonElement> & {kind?: "primary" | "ghost" | "danger", icon?: IconName}} ButtonOptions
 */

/**
 * A button. A primary one ignores the second click of a double click, by which time it may stand for something else.
 * @param {Child} text
 * @param {() => unknown} press
 * @param {ButtonOptions} options
 */
export function button(text, press, { kind, icon: name, class: more, ...properties } = {}) {
  /** @param {MouseEvent} event */
  const onclick = (event) => (kind === "primary" && event.detail > 1) || press();
  const classes = [kind, more].filter(Boolean).join(" ");
  return h("button.button", { type: "button", class: classes, onclick, ...properties }, name && icon(name), text);
}

/** @type {(name: IconName, label: string, press: () => unknown, options?: ButtonOptions) => View} */
export const iconButton = (name, label, press, options = {}) =>
  button(null, press, { kind: "ghost", class: "square", icon: name, title: label, "aria-label": label, ...options });

/** @type {(screen: string, text: Child, detail?: string) => View} */
export const link = (screen, text, detail = "") => h("a", { href: addressOf(screen, detail) }, text);

/** @param {...Child} text */
export const quiet = (...text) => h("p.quiet", {}, text);

/** @type {(text: Child, kind?: "good" | "warn" | "bad") => View} */
export const badge = (text, kind) => h("span.badge", { class: kind }, text);

/** @type {(title: string, lead?: Child, ...actions: Child[]) => View} */
export const heading = (title, lead, ...actions) =>
  h("div.heading", {}, h("div", {}, h("h1", {}, title), lead && quiet(lead)), h("div.row", {}, actions));

/** @type {(name: IconName, title: string, advice?: Child, ...actions: Child[]) => View} */
export const empty = (name, title, advice, ...actions) =>
  h("div.empty", {}, icon(name), h("h2", {}, title), advice && quiet(advice), h("div.row", {}, actions));

/** @param {string} text */
export const waiting = (text) => h("div.empty", { role: "status" }, h("span.spinner"), quiet(text));

/** @type {(...text: Child[]) => View} */
export const caution = (...text) => h("p.caution", {}, icon("warning"), h("span", {}, text));

/** @param {number} share */
export const meter = (share) =>
  h("span.meter", { "aria-hidden": true }, h("span", { style: { width: percent(share) } }));

/**
 * A text field. Give it a `value` and an `oninput`, or neither.
 * @type {(label: string, properties?: Properties<HTMLInputElement>) => View}
 */
export const field = (label, properties = {}) =>
  h("input", { placeholder: label, "aria-label": label, autocomplete: "off", ...properties });

/**
 * A row of fields with one main button. Enter submits it.
 * @param {Child} action
 * @param {() => unknown} submit
 * @param {...Child} fields
 */
export function form(action, submit, ...fields) {
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    return submit();
  };
  return h("form.row", { onsubmit }, fields, h("button.button.primary", {}, action));
}
