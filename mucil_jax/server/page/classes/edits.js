// The questions that rename, merge and remove a class, and edit its concepts.
import { change } from "../core/changes.js";
import { h } from "../core/dom.js";
import { go } from "../core/router.js";
import { classNames, store } from "../core/store.js";
import { counted, lines, naturally, spoken } from "../core/words.js";
import { quiet } from "../parts/controls.js";
import { ask, askText } from "../parts/dialog.js";

/**
 * Makes an edit that takes a class's name away. If its page is still open afterwards, another takes its place.
 * @param {object} edit
 * @param {string} next The class to show then, or "" for all.
 */
async function replacing(edit, next) {
  const address = location.hash;
  if ((await change("edit", edit)) && location.hash === address) go("classes", next, { replace: true });
}

/** @param {string} name */
export async function rename(name) {
  const given = await askText(`Rename ${spoken(name)}`, "Rename", { label: "New name", value: name });
  if (given && given !== name) await replacing({ rename: { [name]: given } }, given);
}

/** @param {string} name */
export async function merge(name) {
  let target = "";
  const others = classNames()
    .filter((it) => it !== name)
    .sort(naturally);
  const onchange = (/** @type {{currentTarget: HTMLSelectElement}} */ { currentTarget }) => {
    target = currentTarget.value;
  };
  const options = [
    h("option", { value: "" }, "Choose a class"),
    others.map((it) => h("option", { value: it }, spoken(it))),
  ];
  const contents = [
    quiet("The other class gets its photos and its concepts."),
    h("label.stack.tight", {}, "Into", h("select", { required: true, onchange }, options)),
  ];
  if (await ask(`Merge ${spoken(name)}`, "Merge", contents)) await replacing({ merge: { [name]: target } }, target);
}

/** @type {(name: string, count: number) => Promise<void>} */
export async function remove(name, count) {
  const note = quiet(
    `The model forgets the class and its ${counted(count, "photo")}. No file is deleted, and Undo brings it back.`,
  );
  if (await ask(`Remove ${spoken(name)}?`, "Remove", note, { isDangerous: true }))
    await replacing({ remove: [name] }, "");
}

/** @param {string} name */
export async function editConcepts(name) {
  const note = "Write one on each line, as something that can be seen: a forked tail.";
  const revision = store.model.revision ?? 0;
  const value = store.model.classes[name].join("\n");
  const text = await askText(`Concepts of ${spoken(name)}`, "Save", {
    label: "Concepts",
    note,
    value,
    rows: 9,
    required: false,
  });
  if (text === null) return;
  const warning = quiet(`The list is empty. No concept will then describe ${spoken(name)}.`);
  if (!text && !(await ask("Remove all its concepts?", "Remove", warning, { isDangerous: true }))) return;
  await change("edit", { concepts: { [name]: lines(text) } }, revision);
}

export async function release() {
  const note = "A name that was renamed or merged away still means its old class. Once freed, it can name a new one.";
  const name = await askText("Free a former name", "Free", { label: "Former name", note });
  if (name) await change("edit", { release: [name] });
}
