// Changing the model. Each request names the revision that the page shows, so a stale view changes nothing.
import { quiet } from "../parts/controls.js";
import { ask, askText } from "../parts/dialog.js";
import { startTask } from "../parts/jobbar.js";
import { notice } from "../parts/notices.js";
import { Refusal, request } from "./api.js";
import { redraw } from "./dom.js";
import { catchUp, follow } from "./jobs.js";
import { classNames, store } from "./store.js";
import { counted, lines, number, spoken, spokenText } from "./words.js";

/** @type {Set<string>} */
const underWay = new Set();
/** @type {Set<Set<string>>} The photos of each lesson that this tab has asked for, until it ends. */
const lessons = new Set();
/** @type {Promise<Change | null> | null} The last of the changes that take turns. */
let lastInLine = null;

/** @param {string} id */
export const isBeingLearned = (id) => [...lessons].some((ids) => ids.has(id));

/**
 * Sends a request that holds only for the model as it is shown. Gives null, and says why, if it is refused.
 * @param {string} path
 * @param {object} body
 */
async function sendIfCurrent(path, body, revision = store.model.revision ?? 0) {
  const headers = { "If-Match": `"${revision}"`, "Mucil-Stamp": store.model.stamp };
  try {
    return await request(path, { body, headers });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status) await catchUp({ isExplained: error.status === 412 });
    const stale = "Nothing was changed, because the model had changed since you looked. The view is now up to date.";
    if (error.status === 412) notice("warning", [stale, ...(error.fields.since ?? []).map(spokenText)]);
    else notice("error", error.message);
    return null;
  }
}

/**
 * Changes the model, and tells the user how that went. Gives the change once the store shows it; or null if there was
 * none. A request that is already under way is not sent again.
 * @param {"learn" | "edit" | "undo" | "redo"} path
 * @param {object} body
 * @param {number} [revision] The one that it holds for, if not the one that is shown.
 * @returns {Promise<Change | null>}
 */
export async function change(path, body, revision) {
  const key = JSON.stringify([path, body]);
  if (underWay.has(key)) return null;
  underWay.add(key);
  try {
    const response = await sendIfCurrent(path, body, revision);
    return response && ((await follow(await response.json()))?.result ?? null);
  } finally {
    underWay.delete(key);
  }
}

/**
 * Makes a change to photos' labels once this tab's earlier ones are made, so that labelling need not pause for each
 * lesson. It is dropped if one of those fails, and refused if anything else has changed the model since.
 * @param {"learn" | "edit"} path
 * @param {object} body
 */
export async function changeInTurn(path, body) {
  const own = lastInLine ? changeAfter(lastInLine, path, body) : change(path, body);
  lastInLine = own;
  try {
    return await own;
  } finally {
    if (lastInLine === own) lastInLine = null;
  }
}

/** @type {(earlier: Promise<Change | null>, path: "learn" | "edit", body: object) => Promise<Change | null>} */
async function changeAfter(earlier, path, body) {
  let isCancelled = false;
  const task = startTask("Waiting for your last change", () => {
    isCancelled = true;
    task.end();
  });
  const before = await earlier.finally(task.end);
  if (before && !isCancelled) return change(path, body, before.revision);
  if (!isCancelled) notice("warning", "A change that was waiting was not made, because the one before it was not.");
  return null;
}

/**
 * Gives photos their classes. A model that cannot choose the concepts of a new class asks for them.
 * @param {[id: string, classes: string[]][]} pairs Only a multi-label model takes other than one class for a photo.
 * @param {{isByHand?: boolean, waiting?: string[], isMultiLabel?: boolean}} options Only labels that were given by hand
 * replace corrections. `waiting` names the folders that the photos are from. `isMultiLabel` makes the model so.
 */
export async function learn(pairs, { isByHand = true, waiting, isMultiLabel = false } = {}) {
  const added = [...new Set(pairs.flatMap(([, names]) => names))].filter((name) => !classNames().includes(name));
  const concepts = [];
  for (const name of store.model.can_see ? [] : added) {
    const note = "Write one on each line, as something that can be seen: a forked tail.";
    const text = await askText(`Describe ${spoken(name)}`, "Go on", { label: "Concepts", note, rows: 5 });
    if (text === null) return null;
    concepts.push([name, lines(text)]);
  }
  const ids = new Set(pairs.map(([id]) => id));
  lessons.add(ids);
  redraw();
  return changeInTurn("learn", {
    labels: Object.fromEntries(
      pairs.map(([id, names]) => [id, names.length === 1 && !store.model.is_multi_label ? names[0] : names]),
    ),
    concepts: concepts.length ? Object.fromEntries(concepts) : null,
    overrule: isByHand,
    multi_label: isMultiLabel,
    waiting,
  }).finally(() => {
    lessons.delete(ids);
    redraw();
  });
}

/**
 * Makes the model forget some learned photos, if that is confirmed.
 * @param {string[]} ids
 */
export async function forget(ids) {
  const note = quiet("The model is fitted again without them. Their files stay, and uploads go back to the inbox.");
  return (await ask(`Forget ${counted(ids.length, "photo")}?`, "Forget", note)) && change("edit", { forget: ids });
}

/**
 * Deletes the files of some uploads, if that is confirmed.
 * @param {string[]} ids
 */
export async function deleteUploads(ids) {
  const unlearned = ids.filter((id) => store.photos.get(id)?.label === null).length;
  const notes = [
    quiet("The server's copies are deleted for good. Undo does not bring them back."),
    unlearned && quiet(`Not learned yet: ${number(unlearned)}.`),
    unlearned < ids.length && quiet("What the model has learned from them stays."),
  ];
  const count = counted(ids.length, "uploaded photo");
  if (!(await ask(`Delete ${count}?`, "Delete", notes, { isDangerous: true }))) return;
  if (!(await sendIfCurrent("photos/delete", { ids, unlearned }))) return;
  await catchUp();
  notice("done", `Deleted ${count}.`);
}
