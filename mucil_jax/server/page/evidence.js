// The evidence for a class: its places in the photo, and a row for each reason.
import { el, percent, present } from "./elements.js";

/**
 * Darkens the photo where some reasons have no heat, and outlines those that are parts.
 * @param {Evidence[]} reasons
 * @param {Shown["size"]} size
 */
export function places(reasons, [width, height]) {
  const grids = reasons.map((it) => it.heat.flat());
  const heat = grids[0].map((_, at) => grids.reduce((sum, grid) => sum + grid[at], 0));
  const peak = Math.max(...heat);
  const pixels = new ImageData(reasons[0].heat[0].length, reasons[0].heat.length);
  heat.forEach((value, at) => {
    pixels.data[4 * at + 3] = 130 * (1 - Math.min(1, Math.sqrt(value / peak) / 0.6));
  });
  const canvas = el("canvas.shade.whole", { width: pixels.width, height: pixels.height });
  present(canvas.getContext("2d")).putImageData(pixels, 0, 0);

  const outlines = reasons
    .filter((it) => it.kind === "part")
    .map(({ share, box: [left, top, right, bottom] }) => {
      const outline = el("span.place", {}, el("span", {}, percent(share)));
      const sides = { left: left / width, top: top / height, right: 1 - right / width, bottom: 1 - bottom / height };
      for (const [side, inset] of Object.entries(sides)) outline.style.setProperty(side, `${100 * inset}%`);
      return outline;
    });
  return [canvas, outlines.reverse()];
}

/**
 * One reason: its share, its `controls`, and the crops of learned photos that it is like.
 * @param {Evidence} reason
 * @param {Child} controls
 * @param {string[]} crops
 */
export function reasonRow({ share, note, examples }, controls, crops) {
  const images = crops.map((src) => el("img", { src, alt: "A place like it in a learned photo" }));
  return el(
    "div.reason",
    {},
    el("strong", {}, percent(share)),
    el("div.concept-row", {}, controls),
    note && el("small", {}, note),
    images.length ? el("div.crops", {}, images) : examples.length && el("small", {}, "The photos like it are gone."),
  );
}
