// Questions that need an answer before anything else goes on.
import { h, onRedraw, patch, redraw } from "../core/dom.js";
import { button } from "./controls.js";

/** @type {Map<HTMLDialogElement, () => Child>} */
const open = new Map();

onRedraw(() => {
  for (const [dialog, view] of open) patch(dialog, view());
});

export const isAsking = () => open.size > 0;

export function closeDialogs() {
  for (const dialog of open.keys()) dialog.close();
}

/**
 * Asks a question, and gives whether `action` was pressed. Without an action there is only Close.
 * @param {string} title
 * @param {string | null} action
 * @param {Child | (() => Child)} contents A function is drawn again after every event.
 * @returns {Promise<boolean>}
 */
export function ask(title, action, contents, { isDangerous = false, isWide = false } = {}) {
  const dialog = document.createElement("dialog");
  dialog.setAttribute("aria-label", title);
  dialog.classList.toggle("wide", isWide);
  const view = () =>
    h(
      "form.stack",
      { method: "dialog" },
      h("h2", {}, title),
      typeof contents === "function" ? contents() : contents,
      h(
        "div.row.end",
        {},
        button(action ? "Cancel" : "Close", () => dialog.close()),
        action && h("button.button.primary", { value: "yes", class: isDangerous && "danger" }, action),
      ),
    );
  open.set(dialog, view);
  patch(dialog, view());
  document.body.append(dialog);
  dialog.showModal();
  // Enter then answers a plain question with yes. A browser would focus Cancel, which comes first.
  if (!isDangerous && document.activeElement?.matches(".end > .button")) {
    /** @type {HTMLElement | null} */ (dialog.querySelector("[value=yes]"))?.focus();
  }
  return new Promise((resolve) => {
    dialog.onclose = () => {
      open.delete(dialog);
      dialog.remove();
      redraw();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/**
 * Asks for a text, and gives it; or null if the question was cancelled.
 * @param {string} title
 * @param {string} action
 * @param {{label: string, note?: Child, value?: string, rows?: number, required?: boolean}} options
 */
export async function askText(title, action, { label, note, value = "", rows, required = true }) {
  let text = value;
  /** @param {{currentTarget: {value: string}}} event */
  const oninput = ({ currentTarget }) => {
    text = currentTarget.value;
  };
  const contents = () => [
    note && h("p.quiet", {}, note),
    h(
      "label.stack.tight",
      {},
      label,
      rows
        ? h("textarea", { rows, required, value: text, oninput })
        : h("input", { required, pattern: ".*\\S.*", autocomplete: "off", value: text, oninput }),
    ),
  ];
  return (await ask(title, action, contents)) ? text.trim() : null;
}
