// Taking in dropped or chosen photos and folders, and sending them to the server.
import { button, counted, el, notice, progressBar, quiet } from "./elements.js";
import { api, refresh, state } from "./model.js";

const FILES_AT_ONCE = 20;
const NOT_PHOTOS = /(^|\/)(\.|__MACOSX\/)|\.(db|ini|txt|csv|tsv|xlsx|parquet|jsonl?|ndjson|geojson|ya?ml|names|ddb|mat|md|xml|xmp|aae|mov|mp4|zip|pdf)$/i;

/** Lists the files in a dropped file or folder, each with its path. */
async function filesIn(entry) {
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise((...it) => entry.file(...it)) }];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await new Promise((...it) => reader.readEntries(...it))).length; ) {
    found.push(...(await Promise.all(some.map(filesIn))).flat());
  }
  return found;
}

/**
 * A place to drop photos on, with buttons for those who would rather choose them.
 * `take` gets the photos and then all the files, as {path, file} items.
 */
export function dropZone(title, hint, take, { many = true } = {}) {
  const accept = (items) => {
    const photos = items.filter(({ path }) => !NOT_PHOTOS.test(path));
    return photos.length ? take(photos, items) : notice("error", "There is no photo among those files.");
  };
  const plain = (file) => ({ path: file.webkitRelativePath || file.name, file });
  const chooser = (text, properties) => {
    const input = el("input", { type: "file", hidden: true, ...properties });
    input.onchange = () => {
      accept([...input.files].map(plain));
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
  zone.ondrop = async ({ dataTransfer }) => {
    zone.classList.remove("over");
    const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    accept(entries.length ? (await Promise.all(entries.map(filesIn))).flat() : [...dataTransfer.files].map(plain));
  };
  return zone;
}

/** Puts photos into the inbox, a few at a time, and then shows `warnings`. Gives those that arrived, each with its `id`. */
export async function upload(items, warnings = []) {
  const limit = state.model.most_request_bytes / 2;
  const errors = items.filter(({ file }) => file.size > limit).map(({ path }) => `${path} is over ${limit >> 20} MB.`);
  const waiting = items.filter(({ file }) => file.size <= limit);
  const bar = progressBar("Uploading", () => waiting.splice(0));
  const arrived = [];
  try {
    while (waiting.length) {
      bar.show("", items.length - waiting.length, items.length);
      const [body, batch] = [new FormData(), []];
      for (let bytes = 0; waiting.length && batch.length < FILES_AT_ONCE && bytes < limit / 2; ) {
        batch.push(waiting.shift());
        body.append("images", batch.at(-1).file, batch.at(-1).file.name);
        bytes += batch.at(-1).file.size;
      }
      for (const [at, { id, error }] of (await api("photos", body)).entries()) {
        if (id) arrived.push({ ...batch[at], id });
        else errors.push(error);
      }
    }
  } finally {
    bar.remove();
    await refresh();
  }
  const lines = [...warnings, ...errors.slice(0, 3)].map((line) => el("p", {}, line));
  if (errors.length) lines.splice(warnings.length, 0, el("strong", {}, `Left out ${counted(errors.length, "file")}.`));
  if (lines.length) notice("warning", lines);
  return arrived;
}
