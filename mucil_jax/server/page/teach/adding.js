// Taking in a dropped folder: it is read, announced to the server, and only then uploaded.
import { post, request } from "../core/api.js";
import { refresh } from "../core/store.js";
import { upload } from "../core/uploading.js";
import { counted, naturally } from "../core/words.js";
import { notice } from "../parts/notices.js";

const TEXT = /\.(txt|csv|tsv|jsonl?|ndjson|geojson|xml|ddb)$/i;
const MOST_TEXTS = 2000;
const LARGE_TEXTS = 20;
const FOLDERS_NAMED = 3;

/** @type {Set<string>} The ids of the waiting folders that this tab is uploading. */
export const sending = new Set();

/** @param {string} path */
export const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);

/**
 * Another program may have announced the folder, with notes of its own or none.
 * @param {Waiting} folder
 * @returns {Notes}
 */
export const notesOf = ({ notes }) => ({ warnings: [], readings: [], ...Object(notes) });

/**
 * Asks the server which class each path gives. It gets the start of the text files, and more of the largest.
 * @param {Dropped[]} files
 */
async function layoutOf(files) {
  const texts = files.filter(({ path }) => TEXT.test(path)).sort((a, b) => b.file.size - a.file.size);
  /** @type {(item: Dropped, at: number) => Promise<[string, string]>} */
  const start = async ({ path, file }, at) => [path, await file.slice(0, at < LARGE_TEXTS ? 2 ** 15 : 2 ** 8).text()];
  const starts = Object.fromEntries(await Promise.all(texts.slice(0, MOST_TEXTS).map(start)));
  return post("layout", { paths: files.map(({ path }) => path), starts });
}

/** @param {Dropped[]} photos */
function nameOf(photos) {
  const tops = [...new Set(photos.flatMap(({ path }) => (path.includes("/") ? path.split("/")[0] : [])))].sort();
  const more = tops.length > FOLDERS_NAMED ? ` and ${tops.length - FOLDERS_NAMED} more` : "";
  return tops.slice(0, FOLDERS_NAMED).join(", ") + more || "Single photos";
}

/** @type {(id: string, photos: Dropped[]) => Promise<void>} */
async function send(id, photos) {
  sending.add(id);
  try {
    await refresh();
    await upload(photos, { waiting: id, again: (rest) => send(id, rest) });
  } finally {
    sending.delete(id);
  }
}

/** @type {(photos: Dropped[], files: Dropped[]) => Promise<void>} */
export async function add(photos, files) {
  photos.sort((a, b) => naturally(a.path, b.path));
  const { classes, warnings, others } = await layoutOf(files);
  const readings = [classes, ...others].map((it) =>
    Object.fromEntries(Object.entries(it).map(([path, label]) => [folderOf(path), label])),
  );
  const sizes = Object.fromEntries(photos.map(({ path, file }) => [path, file.size]));
  const modified = Object.fromEntries(photos.map(({ path, file }) => [path, file.lastModified]));
  const name = nameOf(photos);
  const labels = Object.fromEntries(photos.map(({ path }) => [path, readings[0][folderOf(path)] ?? ""]));
  const response = await request("waiting", {
    body: { name, classes: labels, sizes, modified, layout: "0", notes: { warnings, readings } },
  });
  /** @type {Waiting} */
  const folder = await response.json();
  const missing = new Set(
    folder.files.filter((it) => it.state === "missing" || it.state === "refused").map((it) => it.path),
  );
  const rest = sending.has(folder.id) ? [] : photos.filter(({ path }) => missing.has(path));
  if (response.status === 200) {
    notice(
      "done",
      `${name} is waiting already. ${rest.length ? `Sending the ${counted(rest.length, "photo")} that it lacks.` : "Nothing was added."}`,
    );
  }
  if (rest.length) await send(folder.id, rest);
}
