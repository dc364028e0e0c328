// Classifies a photo with an exported model, and draws where its class's votes came from and its concepts are.
/** @import * as Ort from "onnxruntime-common" */

/**
 * The parts of the model's metadata that this page uses.
 * @typedef {object} Names
 * @property {string[]} classes
 * @property {string[]} concepts
 * @property {string[]} statuses
 * @property {number[][]} class_concepts
 * @property {{share: number, square: boolean}} view
 * @property {{black: number, white: number} | null} levels
 */

const ort = /** @type {typeof Ort} */ (Reflect.get(window, "ort"));
const [modelInput, photoInput] = document.querySelectorAll("input");
const answer = /** @type {HTMLElement} */ (document.getElementById("answer"));
const concepts = /** @type {HTMLElement} */ (document.getElementById("concepts"));
const LONGEST_SIDE = 2048; // A larger photo would only fill the memory.
/** @type {ReturnType<typeof load>} */
let loading;

/**
 * Yields the [number, bytes] of each field of a protocol buffer that holds bytes.
 * @param {Uint8Array} bytes
 * @returns {Generator<[number, Uint8Array]>}
 */
function* fields(bytes) {
  let at = 0;
  const number = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      value += (bytes[at] & 127) * scale;
      if (!(bytes[at++] & 128)) return value;
    }
  };
  while (at < bytes.length) {
    const [tag, value] = [number(), number()];
    if (tag % 8 !== 2) continue;
    yield [tag >> 3, bytes.subarray(at, at + value)];
    at += value;
  }
}

/**
 * Reads an ONNX file's metadata, its field 14, which ONNX Runtime Web does not offer.
 * @param {Uint8Array} bytes
 * @returns {Names}
 */
function metadata(bytes) {
  const entries = [...fields(bytes)].filter(([field]) => field === 14);
  const texts = entries.map(([, entry]) => [...fields(entry)].map(([, text]) => new TextDecoder().decode(text)));
  return /** @type {Names} */ (Object.fromEntries(texts.map(([key, value]) => [key, JSON.parse(value)])));
}

/** @param {File} file */
async function load(file) {
  if (!ort) throw new Error("ONNX Runtime Web is missing. Run npm install beside this page.");
  const bytes = new Uint8Array(await file.arrayBuffer());
  return { session: await ort.InferenceSession.create(bytes), names: metadata(bytes) };
}

/** @param {HTMLCanvasElement | OffscreenCanvas} canvas */
const contextOf = (canvas) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/**
 * Counts the RGB pixels that stand out from a grey background.
 * @param {Uint8Array} rgb
 * @param {number} background
 */
function countShowing(rgb, background) {
  let count = 0;
  for (let at = 0; at < rgb.length; at += 3) {
    if (Math.abs(0.299 * rgb[at] + 0.587 * rgb[at + 1] + 0.114 * rgb[at + 2] - background) > 32.5) count++;
  }
  return count;
}

/**
 * Draws a photo upright, in sRGB, and returns that with its RGB pixels. `levels` are the model's.
 * @param {File} file
 * @param {Names["levels"]} levels
 */
async function decode(file, levels) {
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const photo = new OffscreenCanvas(width, height);
  const context = Object.assign(contextOf(photo), { imageSmoothingQuality: "high" });
  /** @param {string} colour */
  const laidOn = (colour) => {
    context.fillStyle = colour;
    context.fillRect(0, 0, width, height);
    context.drawImage(bitmap, 0, 0, width, height);
    return new Uint8Array(context.getImageData(0, 0, width, height).data.filter((_, at) => at % 4 < 3));
  };
  const isWhite = 100 * countShowing(laidOn("white"), 255) < countShowing(laidOn("black"), 0);
  const rgb = laidOn(isWhite ? "black" : "white");
  const start = new Uint8Array(await file.slice(0, 25).arrayBuffer());
  const usesAllBits = levels ? levels.black === 0 && levels.white === 65535 : rgb.some((value) => value >= 64);
  if (String.fromCharCode(...start.subarray(1, 4)) === "PNG" && start[24] === 16 && !usesAllBits) {
    throw new Error("A browser cannot scale this 16-bit PNG to the model's white level. Convert it to 8 bits.");
  }
  return { photo, pixels: new ort.Tensor("uint8", rgb, [1, height, width, 3]) };
}

/**
 * Draws the photo, darkened where a map is low.
 * @param {OffscreenCanvas} photo
 * @param {Float32Array} heat
 * @param {Names["view"] & {leastPeak: number}} view
 * @param {string} caption
 */
function figure(photo, heat, view, caption) {
  const side = Math.sqrt(heat.length);
  const peak = Math.max(...heat, view.leastPeak);
  const shade = new ImageData(side, side);
  for (const [at, value] of heat.entries()) shade.data[4 * at + 3] = 200 * (1 - Math.max(value, 0) / peak);
  const mask = new OffscreenCanvas(side, side);
  contextOf(mask).putImageData(shade, 0, 0);
  const canvas = Object.assign(document.createElement("canvas"), {
    width: 400,
    height: (400 * photo.height) / photo.width,
  });
  const sides = [canvas.width, canvas.height];
  const [across, down] = sides.map((length) => view.share * (view.square ? Math.min(...sides) : length));
  contextOf(canvas).drawImage(photo, 0, 0, canvas.width, canvas.height);
  contextOf(canvas).drawImage(mask, (sides[0] - across) / 2, (sides[1] - down) / 2, across, down);
  const element = document.createElement("figure");
  element.append(canvas, Object.assign(document.createElement("figcaption"), { textContent: caption }));
  return element;
}

async function classify() {
  const { session, names } = await loading;
  if (!photoInput.files?.length) return "Now choose a photo.";
  const { photo, pixels } = await decode(photoInput.files[0], names.levels);
  const found = await session.run({ pixels });
  const label = Number(found.label.data[0]);
  const size = found.maps.dims[2] * found.maps.dims[3];
  const view = { ...names.view, leastPeak: found.seen ? 1 : 1e-9 };
  concepts.replaceChildren();
  if (found.evidence) {
    const votes = /** @type {Float32Array} */ (found.evidence.data).subarray(label * size, (label + 1) * size);
    concepts.append(figure(photo, votes, { ...view, leastPeak: 1e-9 }, "Where the votes came from"));
  }
  concepts.append(
    ...names.class_concepts[label].map((concept) => {
      const verdict = found.seen?.data[concept]
        ? "seen"
        : found.seen
          ? "typical, but not seen"
          : "typical of the class";
      const heat = /** @type {Float32Array} */ (found.maps.data).subarray(concept * size, (concept + 1) * size);
      return figure(photo, heat, view, `${names.concepts[concept]}: ${verdict}`);
    }),
  );
  return `${names.classes[label]} (${Number(found.probabilities.data[label]).toFixed(2)}, ${names.statuses[Number(found.status.data[0])]})`;
}

for (const input of [modelInput, photoInput]) {
  input.onchange = async () => {
    if (!modelInput.files?.length) return;
    if (input === modelInput) loading = load(modelInput.files[0]);
    answer.textContent = "Working…";
    concepts.replaceChildren();
    answer.textContent = await classify().catch((error) => `That failed: ${error.message ?? error}`);
  };
}
