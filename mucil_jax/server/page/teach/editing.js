// Changing the waiting folders. Requests take turns, so a lesson never starts before a typed name is saved.
import { request } from "../core/api.js";
import { refresh, store } from "../core/store.js";
import { notice } from "../parts/notices.js";

/** @type {Promise<boolean>} */
let pending = Promise.resolve(true);

/** Waits for the changes that are under way, and gives whether they all worked. */
export const saved = () => pending;

/**
 * @param {Waiting} folder
 * @param {{classes?: Record<string, string>, drop?: string[], layout?: string} | null} body With null, the folder goes.
 */
export async function amend(folder, body) {
  const own = pending.then(async (haveWorked) => {
    try {
      await request(`waiting/${folder.id}`, body ? { method: "PATCH", body } : { method: "DELETE" }).finally(refresh);
      return haveWorked;
    } catch (error) {
      notice("error", /** @type {Error} */ (error).message);
      return false;
    }
  });
  pending = own;
  await own;
  if (pending === own) pending = Promise.resolve(true);
}

/**
 * Takes files off a folder. Those that have arrived go to the inbox.
 * @type {(folder: Waiting, files: WaitingFile[]) => Promise<void>}
 */
export const takeOff = (folder, files) =>
  amend(folder, files.length === folder.files.length ? null : { drop: files.map((it) => it.path) });

/**
 * The ids of those files that are uploads, and not learned.
 * @param {WaitingFile[]} files
 */
export const deletable = (files) =>
  [...new Set(files.flatMap(({ photo }) => photo ?? []))].filter(
    (id) => store.photos.get(id)?.is_upload && store.photos.get(id)?.label === null,
  );
