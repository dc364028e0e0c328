// Taking in dropped or chosen photos and folders.
import { h, present } from "../core/dom.js";
import { counted } from "../core/words.js";
import { button, empty, quiet } from "./controls.js";
import { notice } from "./notices.js";

const NOT_PHOTOS =
  /(^|\/)(\.|__MACOSX\/)|\.(db|ini|txt|csv|tsv|xlsx|parquet|jsonl?|ndjson|geojson|ya?ml|names|ddb|mat|md|xml|xmp|aae|zip|pdf)$/i;
const VIDEO = /\.(avi|mov|mp4|m4v|mts|m2ts|asf|mpe?g|mkv|wmv|3gp|webm)$/i;
const VIDEOS_NAMED = 20;

/** @typedef {(photos: Dropped[], files: Dropped[]) => unknown} Take Gets the photos, and then all the files. */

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

/** @param {File} file */
const plain = (file) => ({ path: file.webkitRelativePath || file.name, file });

/** @type {(files: Dropped[], take: Take) => unknown} */
function accept(files, take) {
  const media = files.filter(({ path }) => !NOT_PHOTOS.test(path));
  const photos = media.filter(({ path }) => !VIDEO.test(path));
  const videos = media.map(({ path }) => path).filter((path) => VIDEO.test(path));
  if (videos.length) {
    const lead = `Left out ${counted(videos.length, "video")}. The page takes only photos.`;
    notice("warning", [lead, ...videos.slice(0, VIDEOS_NAMED)]);
  }
  return photos.length ? take(photos, files) : notice("error", "There is no photo among those files.");
}

/**
 * The handlers that make an element take dropped files. It has the attribute `data-over` while some are above it.
 * @param {Take} take
 * @returns {Handlers<HTMLElement>}
 */
export const dropping = (take) => ({
  ondragover: ({ currentTarget }) => currentTarget.toggleAttribute("data-over", true),
  ondragleave: ({ currentTarget }) => currentTarget.removeAttribute("data-over"),
  ondrop: async (event) => {
    event.currentTarget.removeAttribute("data-over");
    const { items, files } = present(event.dataTransfer);
    const entries = [...items].map((item) => item.webkitGetAsEntry()).filter((it) => it !== null);
    await accept(entries.length ? (await Promise.all(entries.map(filesIn))).flat() : [...files].map(plain), take);
  },
});

/**
 * Buttons for those who would rather choose files than drop them.
 * @param {Take} take
 */
export function choosers(take, { many = true } = {}) {
  /** @type {(text: string, icon: "folder" | "upload", properties: Properties<HTMLInputElement>) => Child} */
  const chooser = (text, icon, properties) => {
    /** @type {HTMLInputElement} */
    let input;
    /** @param {HTMLInputElement} element */
    const ref = (element) => {
      input = element;
    };
    const onchange = () => {
      const files = [...present(input.files)].map(plain);
      input.value = "";
      return files.length && accept(files, take);
    };
    return [
      h("input", { type: "file", hidden: true, ref, onchange, ...properties }),
      button(text, () => input.click(), { icon }),
    ];
  };
  if (!many) return chooser("Choose a photo", "upload", {});
  return [
    chooser("Choose a folder", "folder", { webkitdirectory: true }),
    chooser("Choose photos", "upload", { multiple: true }),
  ];
}

/**
 * A place to drop photos on. A slim one is a single row, for a screen that has other things to show.
 * @param {string} title
 * @param {Child} hint
 * @param {Take} take
 */
export function dropZone(title, hint, take, { many = true, isSlim = false } = {}) {
  const buttons = choosers(take, { many });
  const contents = isSlim
    ? [h("div", {}, h("strong", {}, title), quiet(hint)), h("div.row", {}, buttons)]
    : empty("upload", title, hint, buttons);
  return h("div.drop", { class: isSlim && "slim", ...dropping(take) }, contents);
}
