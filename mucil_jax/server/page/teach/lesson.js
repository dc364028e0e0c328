// Learning the photos that wait and have a class.
import { learn } from "../core/changes.js";
import { h } from "../core/dom.js";
import { grouped } from "../core/lists.js";
import { store } from "../core/store.js";
import { counted, spoken } from "../core/words.js";
import { knownClass } from "../parts/classbox.js";
import { button, quiet } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { notice } from "../parts/notices.js";

const PATHS_SHOWN = 5;

/**
 * The folders that have something to learn, and each of their photos with its classes.
 * @param {Waiting[]} waiting
 */
export function lessonOf(waiting) {
  /** @param {Waiting} folder */
  const ready = (folder) => (folder.is_learning ? [] : folder.files.filter((it) => it.state === "waiting" && it.label));
  const folders = waiting.filter((it) => ready(it).length);
  const spellings = new Map(
    [...new Set(folders.flatMap(ready).map((it) => it.label))].map((it) => [it, knownClass(it) ?? it]),
  );
  /** @type {[id: string, classes: string[]][]} */
  const pairs = [...grouped(folders.flatMap(ready), (it) => it.photo ?? "")].map(([id, files]) => [
    id,
    [...new Set(files.map((it) => spellings.get(it.label) ?? it.label))],
  ]);
  return { folders: folders.map((it) => it.id), pairs, classes: new Set(spellings.values()) };
}

/**
 * Asks what to do with photos that are in several classes. Gives null if the lesson is not to start.
 * @param {[id: string, classes: string[]][]} disputed
 */
async function wantsSeveral(disputed) {
  let isWanted = false;
  /** @type {(text: string, value: boolean) => View} */
  const choice = (text, value) => {
    const onchange = () => {
      isWanted = value;
    };
    return h(
      "label.choice",
      {},
      h("input", { type: "radio", name: "several", checked: isWanted === value, onchange }),
      text,
    );
  };
  const paths = disputed
    .slice(0, PATHS_SHOWN)
    .map(([id, names]) => quiet(`${store.photos.get(id)?.name}: ${names.map(spoken).join(", ")}`));
  const contents = () => [
    h("div", {}, paths),
    h(
      "div.stack.tight",
      {},
      choice("Leave those out, and learn the rest", false),
      choice("Let a photo have several classes, from now on", true),
    ),
  ];
  const title = `${counted(disputed.length, "photo")} ${disputed.length === 1 ? "is" : "are"} in more than one class`;
  return (await ask(title, "Learn", contents)) ? isWanted : null;
}

export async function startLesson() {
  const { folders, pairs } = lessonOf(store.waiting);
  const disputed = pairs.filter(([, names]) => names.length > 1);
  const isMultiLabel = store.model.is_multi_label || (disputed.length > 0 && (await wantsSeveral(disputed)));
  if (isMultiLabel === null) return;
  /** @type {typeof pairs} With several labels, a photo gains its folders' classes and keeps those that it has. */
  const taught = isMultiLabel
    ? pairs.map(([id, names]) => [id, [...new Set([...names, ...(store.photos.get(id)?.labels ?? [])])]])
    : pairs.filter(([, names]) => names.length === 1);
  if (!taught.length)
    return notice("warning", "No other photo is waiting. Take each of these out of one of its classes.");
  if (await learn(taught, { isByHand: false, waiting: folders, isMultiLabel })) offerLeftOut(taught);
}

/**
 * A lesson leaves out what was forgotten, or removed with its class. Learning that again takes a second press.
 * @param {[id: string, classes: string[]][]} taught
 */
function offerLeftOut(taught) {
  const ids = new Set(taught.map(([id]) => id));
  /** They are read again at the press, since they may have been renamed or taken off by then. */
  const leftOut = () => {
    const { folders, pairs } = lessonOf(store.waiting);
    return { folders, pairs: pairs.filter(([id]) => ids.has(id)) };
  };
  const press = () => {
    const { folders, pairs } = leftOut();
    return pairs.length && learn(pairs, { waiting: folders });
  };
  const count = leftOut().pairs.length;
  if (!count) return;
  const text = `${counted(count, "photo")} that you had the model forget or remove will go on waiting.`;
  notice("warning", text, button("Learn anyway", press, { class: "small" }));
}
