// Taking in dropped or chosen photos and folders, and sending them to the server.
import { button, counted, el, notice, present, progressBar, quiet } from "./elements.js";
import { post, refresh, state } from "./model.js";

const FILES_AT_ONCE = 20;
const NOT_PHOTOS =
  /(^|\/)(\.|__MACOSX\/)|\.(db|ini|txt|csv|tsv|xlsx|parquet|jsonl?|ndjson|geojson|ya?ml|names|ddb|mat|md|xml|xmp|aae|mov|mp4|zip|pdf)$/i;

/**
 * Lists the files in a dropped file or folder, each with its path.
 * @param {FileSystemEntry} entry
 * @returns {Promise<Dropped[]>}
 */
async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((...it) => /** @type {FileSystemFileEntry} */ (entry).file(...it));
    return [{ path: entry.fullPath.slice(1), file }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const found = [];
  while (true) {
    /** @type {FileSystemEntry[]} */
    const some = await new Promise((...it) => reader.readEntries(...it));
    if (!some.length) return found;
    found.push(...(await Promise.all(some.map(filesIn))).flat());
  }
}

/**
 * A place to drop photos on, with buttons for those who would rather choose them.
 * `take` gets the photos and then all the files.
 * @param {string} title
 * @param {string} hint
 * @param {(photos: Dropped[], files: Dropped[]) => unknown} take
 */
export function dropZone(title, hint, take, { many = true } = {}) {
  /** @param {Dropped[]} items */
  const accept = (items) => {
    const photos = items.filter(({ path }) => !NOT_PHOTOS.test(path));
    return photos.length ? take(photos, items) : notice("error", "There is no photo among those files.");
  };
  /** @param {File} file */
  const plain = (file) => ({ path: file.webkitRelativePath || file.name, file });
  /** @type {(text: string, properties: Properties<HTMLInputElement>) => Child} */
  const chooser = (text, properties) => {
    const input = el("input", { type: "file", hidden: true, ...properties });
    input.onchange = () => {
      accept([...present(input.files)].map(plain));
      input.value = "";
    };
    return [input, button(text, () => input.click())];
  };
  const choosers = many
    ? [chooser("Choose a folder", { webkitdirectory: true }), chooser("Choose photos", { multiple: true })]
    : chooser("Choose a photo", {});
  const zone = el("div.drop", {}, el("div", {}, el("strong", {}, title), quiet(hint)), el("div.row", {}, choosers));
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = async (event) => {
    const dataTransfer = present(event.dataTransfer);
    zone.classList.remove("over");
    const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter((it) => it !== null);
    accept(entries.length ? (await Promise.all(entries.map(filesIn))).flat() : [...dataTransfer.files].map(plain));
  };
  return zone;
}

/**
 * Puts photos into the inbox, a few at a time, and then shows `warnings`. Gives those that arrived, each with its `id`.
 * @param {Dropped[]} items
 * @param {string[]} warnings
 */
export async function upload(items, warnings = []) {
  const limit = state.model.most_request_bytes / 2;
  const errors = items.filter(({ file }) => file.size > limit).map(({ path }) => `${path} is over ${limit >> 20} MB.`);
  const waiting = items.filter(({ file }) => file.size <= limit);
  const bar = progressBar("Uploading", () => waiting.splice(0));
  const arrived = [];
  try {
    while (waiting.length) {
      bar.show("", items.length - waiting.length, items.length);
      const body = new FormData();
      const batch = [];
      for (let bytes = 0; waiting.length && batch.length < FILES_AT_ONCE && bytes < limit / 2; ) {
        const item = present(waiting.shift());
        batch.push(item);
        body.append("images", item.file, item.file.name);
        bytes += item.file.size;
      }
      for (const [at, { id, error }] of (await post("photos", body)).entries()) {
        if (id !== null) arrived.push({ ...batch[at], id });
        else errors.push(error);
      }
    }
  } finally {
    bar.remove();
    await refresh();
  }
  /** @type {HTMLElement[]} */
  const lines = [...warnings, ...errors.slice(0, 3)].map((line) => el("p", {}, line));
  if (errors.length) lines.splice(warnings.length, 0, el("strong", {}, `Left out ${counted(errors.length, "file")}.`));
  if (lines.length) notice("warning", lines);
  return arrived;
}
