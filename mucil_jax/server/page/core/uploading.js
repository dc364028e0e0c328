// Sending photos to the server, a few at a time.
import { button } from "../parts/controls.js";
import { startTask } from "../parts/jobbar.js";
import { notice } from "../parts/notices.js";
import { post, Refusal } from "./api.js";
import { present } from "./dom.js";
import { refresh, store } from "./store.js";
import { counted } from "./words.js";

const FILES_AT_ONCE = 20;

/**
 * Uploads photos under their own paths, and tells the user of any that did not arrive. Gives the ids of those that did,
 * and whether all were sent.
 * @param {Dropped[]} items
 * @param {{waiting?: string, again?: (rest: Dropped[]) => unknown}} options `waiting` names the folder under Teach that
 * they belong to. `again` is offered with the rest, if a request fails.
 */
export async function upload(items, { waiting, again = (rest) => upload(rest, { waiting }) } = {}) {
  const limit = store.model.most_request_bytes / 2;
  const errors = items.filter(({ file }) => file.size > limit).map(({ path }) => `${path} is over ${limit >> 20} MB.`);
  const left = items.filter(({ file }) => file.size <= limit);
  let isCancelled = false;
  const task = startTask("Uploading", () => {
    isCancelled = true;
  });
  /** @type {string[]} */
  const arrived = [];
  try {
    while (left.length && !isCancelled) {
      task.show(items.length - left.length, items.length);
      const batch = nextBatch(left, limit / 2);
      for (const { id, error } of await post("photos", formOf(batch, waiting))) {
        if (id === null) errors.push(error);
        else arrived.push(id);
      }
      left.splice(0, batch.length);
    }
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const retry = button("Send the rest", () => again(left), { class: "small" });
    notice("error", [`${counted(left.length, "photo")} did not arrive.`, error.message], retry);
  } finally {
    task.end();
  }
  if (errors.length) notice("warning", [`Left out ${counted(errors.length, "file")}.`, ...errors]);
  await refresh().catch(() => {}); // The dock says so.
  return { arrived, isWhole: !left.length };
}

/** @type {(items: Dropped[], mostBytes: number) => Dropped[]} */
function nextBatch(items, mostBytes) {
  const batch = items.slice(0, FILES_AT_ONCE);
  let bytes = batch.reduce((sum, { file }) => sum + file.size, 0);
  while (batch.length > 1 && bytes > mostBytes) bytes -= present(batch.pop()).file.size;
  return batch;
}

/** @type {(batch: Dropped[], waiting?: string) => FormData} */
function formOf(batch, waiting) {
  const form = new FormData();
  for (const { path, file } of batch) {
    form.append("images", file, file.name);
    form.append("paths", path);
  }
  if (waiting) form.append("waiting", waiting);
  return form;
}
