// What is drawn over a photo: the regions that voted, the classes' boxes, or a concept's map.
import { h, present } from "../core/dom.js";
import { percent, spoken } from "../core/words.js";
import { placed, ring, within } from "../parts/marks.js";

/** @type {WeakMap<object, HTMLCanvasElement>} */
const veils = new WeakMap();

/**
 * A canvas that darkens the photo, except where a grid's `light` is near 1. It is painted once for each `owner`.
 * @param {object} owner
 * @param {() => number[][]} light
 */
function veil(owner, light) {
  if (!veils.has(owner)) {
    const rows = light();
    const pixels = new ImageData(rows[0].length, rows.length);
    for (const [at, value] of rows.flat().entries()) pixels.data[4 * at + 3] = 120 * (1 - within(value));
    const canvas = Object.assign(document.createElement("canvas"), { width: pixels.width, height: pixels.height });
    present(canvas.getContext("2d")).putImageData(pixels, 0, 0);
    veils.set(owner, canvas);
  }
  return veils.get(owner);
}

/** @type {(box: Edges, size: Size, text: string, kind?: string) => View} */
function outline(box, size, text, kind) {
  const side = [
    box[1] > 0.1 * size[1] ? "above" : box[3] < 0.9 * size[1] && "below",
    box[0] > 0.6 * size[0] && "leftwards",
  ]
    .filter(Boolean)
    .join(" ");
  return h("span.outline", { class: kind, style: placed(box, size) }, text && h("span", { class: side }, text));
}

/**
 * Lights where some reasons have their votes, and outlines those that are parts.
 * @param {Evidence | Evidence[]} chosen
 * @param {Size} size
 * @param {{isRival: boolean, hasShares: boolean}} options
 */
export function votes(chosen, size, { isRival, hasShares }) {
  const reasons = [chosen].flat();
  const light = () => {
    const heat = reasons[0].heat.map((row, y) =>
      row.map((_, x) => reasons.reduce((sum, it) => sum + it.heat[y][x], 0)),
    );
    const peak = Math.max(...heat.flat());
    return heat.map((row) => row.map((value) => Math.sqrt(value / peak) / 0.6));
  };
  const parts = reasons.filter((it) => it.kind === "part").reverse();
  return [
    h("span.veil", { style: placed([0, 0, 1, 1]) }, veil(chosen, light)),
    parts.map((it) => outline(it.box, size, hasShares ? percent(it.share) : "", isRival ? "rival" : "")),
  ];
}

/**
 * A box with its name for each class that is present.
 * @param {Presence[]} labels
 * @param {Size} size
 */
export const labelBoxes = (labels, size) =>
  labels.map(({ box, label, probability }) => box && outline(box, size, `${spoken(label)} ${percent(probability)}`));

/**
 * Lights where a concept's map is high. One that is not seen leaves the photo dark.
 * @param {ConceptMap} map
 */
export function conceptMap(map) {
  const { heat, box, seen } = map;
  const values = heat.flat();
  const highest = Math.max(...values);
  const peak = Math.max(highest, seen === null ? 1e-9 : 1.3);
  const light = () => heat.map((row) => row.map((value) => (seen === false ? 0 : (value / peak - 0.6) / 0.3)));
  const at = values.indexOf(highest);
  const x = box[0] + (((at % heat.length) + 0.5) / heat.length) * (box[2] - box[0]);
  const y = box[1] + ((Math.floor(at / heat.length) + 0.5) / heat.length) * (box[3] - box[1]);
  return [h("span.veil", { style: placed(box) }, veil(map, light)), seen && ring(x, y)];
}

/**
 * A square cut from the photo around a box, to set beside the crops of learned photos.
 * @param {Shown} shown
 * @param {Edges} box
 */
export function cutting({ picture, size: [width, height] }, [left, top, right, bottom]) {
  const side = Math.max(1.25 * Math.max(right - left, bottom - top), Math.min(width, height) / 4);
  /** @type {(middle: number, length: number) => number} */
  const start = (middle, length) => (side > length ? (length - side) / 2 : within(middle - side / 2, 0, length - side));
  const [x, y] = [start((left + right) / 2, width), start((top + bottom) / 2, height)];
  const style = placed([-x, -y, width - x, height - y], [side, side]);
  return h("span.thumb", {}, h("img", { src: picture, alt: "This place in the photo", style }));
}
