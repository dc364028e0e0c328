// The top of the page: the model's name, the screens' tabs, Undo and Redo, and the messages.
import { change } from "../core/changes.js";
import { byId, h } from "../core/dom.js";
import { addressOf } from "../core/router.js";
import { canChange, classNames, hasModel, isChanging, store } from "../core/store.js";
import { counted, number, percent, sentence, spokenText } from "../core/words.js";
import { button, quiet } from "./controls.js";
import { ask } from "./dialog.js";
import { icon } from "./icons.js";
import { bell } from "./notices.js";

const LINES_SHOWN = 5;

function brand() {
  const { name, score } = store.model;
  const facts = [
    hasModel() ? counted(classNames().length, "class") : "a new model",
    classNames().length > 1 && score?.accuracy != null && `${percent(score.accuracy)} right`,
    !canChange() && "read-only",
  ];
  const words = h("div", {}, h("strong", {}, name), h("small", {}, facts.filter(Boolean).join(" · ")));
  return h("div.brand", {}, h("img", { src: "page/icon.svg", alt: "" }), words);
}

/** @param {"undo" | "redo"} way */
function stepButton(way) {
  const word = sentence(way);
  const summary = store.model[way]?.summary.map(spokenText);
  const label = summary ? `${word}: ${summary[0] ?? "the last change"}` : `Nothing to ${way}`;
  const revision = store.model.revision ?? 0;
  const press = async () => {
    if (!summary || isChanging()) return;
    const more = summary.length - LINES_SHOWN;
    const contents = [
      h(
        "div.stack.tight",
        {},
        summary.slice(0, LINES_SHOWN).map((line) => h("p", {}, line)),
      ),
      more > 0 && quiet(`And ${number(more)} more.`),
      way === "undo" && quiet("Redo brings it back, until you make another change."),
    ];
    if (await ask(`${word} this change?`, word, contents)) await change(way, {}, revision);
  };
  const options = { title: label, "aria-label": label, "aria-disabled": !summary || isChanging() };
  return button(h("span", {}, word), press, { kind: "ghost", icon: way, ...options });
}

/**
 * @param {import("./icons.js").IconName[]} screens
 * @param {string} current
 */
export function header(screens, current) {
  const inInbox = store.inbox.groups.reduce((sum, group) => sum + group.photos.length, 0);
  const tabs = screens.map((name) =>
    h(
      "a",
      { href: addressOf(name), "aria-current": name === current ? "page" : null },
      icon(name),
      sentence(name),
      name === "inbox" && inInbox && h("span.count", { "aria-hidden": true }, number(inInbox)),
    ),
  );
  return [
    button("Skip to the screen", () => byId(`screen-${current}`).focus(), { class: "skip" }),
    brand(),
    h("nav.tabs", { "aria-label": "Screens" }, tabs),
    h("div.tools", {}, canChange() && [stepButton("undo"), stepButton("redo")], bell()),
  ];
}
