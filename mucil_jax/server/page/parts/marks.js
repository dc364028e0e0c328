// A large photo, and the boxes and rings that lie on it.
import { apiAddress } from "../core/api.js";
import { h, present } from "../core/dom.js";

const LARGE_SIDE = 1200;
const KEY_STEP = 0.02;
/** @type {Record<string, [across: number, down: number] | undefined>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {string} id */
export const largePicture = (id) => apiAddress(`photos/${id}?side=${LARGE_SIDE}`);

/**
 * A photo, as large as there is room for, with marks on it.
 * @param {string} src
 * @param {Properties<HTMLDivElement>} properties
 * @param {...Child} marks
 */
export function framed(src, properties, ...marks) {
  /** @param {{currentTarget: HTMLImageElement}} event */
  const onload = ({ currentTarget: { parentElement, naturalWidth, naturalHeight } }) =>
    parentElement?.style.setProperty("--shape", String(naturalWidth / naturalHeight));
  /** @param {{currentTarget: HTMLImageElement}} event */
  const onerror = ({ currentTarget }) => currentTarget.setAttribute("alt", "This photo's file cannot be had.");
  const picture = h("img", { key: src.slice(-200), src, alt: "The photo", draggable: false, onload, onerror });
  return h("div.stage", {}, h("div.framed", properties, picture, marks));
}

/**
 * The style that puts an element over a box.
 * @param {Edges} box
 * @param {Size} size What the box is measured in; by default, shares of the photo.
 */
export const placed = ([left, top, right, bottom], [width, height] = [1, 1]) => ({
  left: `${(100 * left) / width}%`,
  top: `${(100 * top) / height}%`,
  width: `${(100 * (right - left)) / width}%`,
  height: `${(100 * (bottom - top)) / height}%`,
});

/** @type {(x: number, y: number, kind?: string) => View} */
export const ring = (x, y, kind) => h("span.ring", { class: kind, style: { left: `${100 * x}%`, top: `${100 * y}%` } });

/** @type {(value: number, least?: number, most?: number) => number} */
export const within = (value, least = 0, most = 1) => Math.min(most, Math.max(least, value));

/**
 * Where the pointer is on a framed photo, as shares of its sides.
 * @param {MouseEvent & {currentTarget: Element}} event
 */
export function pointOf({ currentTarget, clientX, clientY }) {
  const { left, top, width, height } = present(currentTarget.closest(".framed")).getBoundingClientRect();
  return [within((clientX - left) / width), within((clientY - top) / height)];
}

/**
 * How far an arrow key moves a mark, as shares of the photo's sides; undefined for any other key.
 * @param {KeyboardEvent} event
 */
export const stepOf = ({ key, altKey, ctrlKey, metaKey }) =>
  altKey || ctrlKey || metaKey ? undefined : ARROWS[key]?.map((it) => it * KEY_STEP);
