// Building the page's parts. Text only ever becomes text nodes, so a name cannot act as markup.

/** Makes an element from "tag.class.class", its properties, and its children. */
export function el(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "list" || key === "role") element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, children);
}

/** Replaces an element's children. Lists are flattened, and what is false or missing is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const button = (text, onclick, kind = "plain") => el(`button.${kind}`, { type: "button", onclick }, text);
export const quiet = (...text) => el("p.quiet", {}, text);
export const heading = (title, ...lead) => el("div.heading", {}, el("h1", {}, title), quiet(lead));
export const link = (screen, text) => el("a", { href: `#${screen}` }, text);
export const empty = (title, ...advice) => el("div.empty", {}, el("h2", {}, title), el("p", {}, advice));
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
export const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

/** Maps each key to the list of the items that have it. */
export function grouped(items, keyOf) {
  const groups = new Map(items.map((item) => [keyOf(item), []]));
  for (const item of items) groups.get(keyOf(item)).push(item);
  return groups;
}

export const field = (label, properties = {}) =>
  el("input", { placeholder: label, "aria-label": label, autocomplete: "off", ...properties });
export const classField = (label, properties = {}) => field(label, { list: "classes-list", ...properties });

/** A row of fields with one main button. Enter submits it. */
export function form(action, submit, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return el("form.row", { onsubmit }, fields, el("button.primary", {}, action));
}

export function meter(share) {
  const bar = el("span");
  bar.style.width = percent(share);
  return el("span.meter", { "aria-hidden": "true" }, bar);
}

/** A ring on a picture, at shares of its sides. */
export function ring(x, y) {
  const mark = el("span.ring");
  Object.assign(mark.style, { left: `${100 * x}%`, top: `${100 * y}%` });
  return mark;
}

/** Asks a question in a dialog, and gives whether it was confirmed. The caller reads its own fields afterwards. */
export function ask(title, action, ...contents) {
  const dialog = el("dialog", { "aria-label": title });
  const buttons = el("div.row.end", {}, button("Cancel", () => dialog.close()), el("button.primary", { value: "yes" }, action));
  document.body.append(fill(dialog, el("form", { method: "dialog" }, el("h2", {}, title), contents, buttons)));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** Shows a message until it is dismissed. Good news also goes by itself. */
export function notice(kind, ...contents) {
  const box = el(`div.notice.${kind}`, { role: kind === "error" ? "alert" : "status" });
  const close = el("button.close", { "aria-label": "Dismiss", onclick: () => box.remove() }, "×");
  const notices = document.getElementById("notices");
  notices.querySelectorAll(".notice:not(.job)").forEach((old) => old.remove());
  notices.append(fill(box, el("div", {}, contents), close));
  if (kind === "done") setTimeout(() => box.matches(":hover, :focus-within") || box.remove(), 12000);
}

/** Shows a bar for slow work, and returns how to move it on and how to take it away. */
export function progressBar(title, cancel) {
  const [step, bar] = [el("span.quiet"), el("progress", { "aria-label": title })];
  const stop = button("Cancel", () => {
    Object.assign(stop, { disabled: true, textContent: "Cancelling…" });
    cancel();
  });
  const box = el("div.notice.job", {}, el("div", {}, el("strong", {}, title), " ", step, bar), stop);
  document.getElementById("notices").append(box);
  const show = (message, done, total) => {
    step.textContent = total ? `${message} ${done} of ${total}` : message;
    if (total && done < total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
  };
  return { show, remove: () => box.remove() };
}
