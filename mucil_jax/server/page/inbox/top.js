// The top of the Inbox screen: adding photos, sorting them, and downloading the results.
import { h } from "../core/dom.js";
import { run } from "../core/jobs.js";
import { canChange, hasModel, isRunning, store } from "../core/store.js";
import { upload } from "../core/uploading.js";
import { counted } from "../core/words.js";
import { button, empty, heading, quiet } from "../parts/controls.js";
import { ask, closeDialogs } from "../parts/dialog.js";
import { dropZone } from "../parts/dropping.js";
import { notice } from "../parts/notices.js";
import { offerResults } from "./results.js";

const hasUnsorted = () => store.inbox.groups.some(({ kind }) => kind === "unsorted");
const sort = () => isRunning("sort") || run("sort", { names: store.inbox.names });

/** @param {Dropped[]} photos */
export async function add(photos) {
  closeDialogs();
  const { arrived, isWhole } = await upload(photos, { again: add });
  const entries = arrived.flatMap((id) => store.photos.get(id) ?? []);
  const learned = entries.filter((it) => it.label !== null).length;
  const waiting = entries.filter((it) => it.label === null && it.is_waiting).length;
  const elsewhere = [
    learned ? `Learned already, and so under Classes: ${counted(learned, "photo")}.` : "",
    waiting ? `Waiting under Teach: ${counted(waiting, "photo")}.` : "",
  ].filter(Boolean);
  if (elsewhere.length) notice("done", elsewhere);
  if (isWhole && hasModel() && hasUnsorted()) await sort();
}

async function scan() {
  closeDialogs();
  await run("inbox/scan", {});
  if (hasModel() && hasUnsorted()) await sort();
}

/** @param {string} title */
function waysToAdd(title) {
  const { uploads_folder: uploads, inbox_folder: folder } = store.model;
  const hint = ["Drop photos or folders here, to have them sorted. Copies are kept in ", h("code", {}, uploads), "."];
  const note = quiet("The inbox also shows ", h("code", {}, folder), ".");
  return [dropZone(title, hint, add), folder && h("div.row.apart", {}, note, button("Look for new files", scan))];
}

export const emptyInbox = () => (canChange() ? waysToAdd("The inbox is empty") : empty("inbox", "The inbox is empty"));

/** @param {number} count Of the photos in the inbox. */
export function top(count) {
  const { is_stale: isStale, revision } = store.inbox;
  const hasResults = count || [...store.photos.values()].some(({ source }) => source !== "model");
  const offerToAdd = () => ask("Add photos", null, () => waysToAdd("No class names are needed"));
  return heading(
    "Inbox",
    count && isStale ? "The model has changed since these were sorted." : "Photos that are not learned yet.",
    count && canChange() && button("Add photos", offerToAdd, { icon: "plus" }),
    hasResults && button("Download", offerResults, { icon: "download" }),
    count &&
      hasModel() &&
      button(revision === null ? "Sort" : "Sort again", sort, {
        kind: hasUnsorted() ? "primary" : undefined,
        "aria-disabled": isRunning("sort"),
      }),
  );
}
