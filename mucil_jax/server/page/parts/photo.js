// One photo: its picture, and its file's name and folder.
import { apiAddress } from "../core/api.js";
import { h } from "../core/dom.js";
import { store } from "../core/store.js";

/**
 * The photos whose pictures did not load, for each list of photos. A new list gives them another try.
 * @type {WeakMap<object, Set<string | null>>}
 */
const failed = new WeakMap();

/**
 * A photo's picture, which fits a square of `side` pixels; or a note if it cannot be had.
 * @param {string | null} id
 */
export function thumbnail(id, side = 320) {
  const gone = failed.get(store.photos) ?? new Set();
  if (id === null || gone.has(id)) return h("span.gone", {}, store.isOffline ? "No connection" : "The file is gone");
  /** @param {{currentTarget: HTMLImageElement}} event */
  const onerror = ({ currentTarget }) => currentTarget.isConnected && failed.set(store.photos, gone.add(id));
  // A browser reuses a picture for as long as its address stays, so a deleted upload needs another.
  const src = apiAddress(`photos/${id}?side=${side}&source=${store.photos.get(id)?.source}`);
  return h("img", { key: id, loading: "lazy", decoding: "async", draggable: false, alt: "", src, onerror });
}

/**
 * A small picture that fills a square.
 * @param {string | null} id
 */
export const square = (id) => h("span.thumb", {}, thumbnail(id));

/**
 * Two lines: a photo's file name, and the folder that it came from. If they are too long they keep their ends, which is
 * where they differ.
 * @param {string} id
 */
export function fileName(id) {
  const { paths = [""] } = store.photos.get(id) ?? {};
  const cut = Math.max(paths[0].lastIndexOf("/"), paths[0].lastIndexOf("\\"));
  const title = paths.join("\n");
  const name = h("span.file", { title }, h("bdi", {}, paths[0].slice(cut + 1)));
  return [name, h("span.file.folder", { title }, h("bdi", {}, paths[0].slice(0, Math.max(cut, 0))))];
}
