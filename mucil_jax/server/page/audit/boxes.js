// Boxes on one photo, which are drawn and moved by pointer, finger or keyboard. Their edges are shares of its sides.
import { h, redraw } from "../core/dom.js";
import { icon } from "../parts/icons.js";
import { framed, largePicture, placed, pointOf, stepOf, within } from "../parts/marks.js";

const LEAST_SIDE = 0.02;
/** @type {Edges} */
const FIRST_BOX = [0.4, 0.4, 0.6, 0.6];

/** @type {(box: Edges, step: number[]) => Edges} */
function moved([left, top, right, bottom], [across, down]) {
  const [x, y] = [within(across, -left, 1 - right), within(down, -top, 1 - bottom)];
  return [left + x, top + y, right + x, bottom + y];
}

/** @type {(box: Edges, step: number[]) => Edges} */
const resized = ([left, top, right, bottom], [across, down]) => [
  left,
  top,
  within(right + across, left + LEAST_SIDE),
  within(bottom + down, top + LEAST_SIDE),
];

/** @type {(from: number[], to: number[]) => Edges} */
const between = ([x, y], [toX, toY]) => [Math.min(x, toX), Math.min(y, toY), Math.max(x, toX), Math.max(y, toY)];

export class BoxEditor {
  /** @type {{at: number, box: Edges, to: (point: number[]) => Edges} | null} The box under the pointer. */
  #drag = null;
  /** @type {Edges[]} */
  #boxes = [];
  /** @type {(boxes: Edges[]) => void} */
  #save = () => {};

  /** Adds a box in the middle, and gives it the focus. */
  async add() {
    const at = this.#boxes.length;
    this.#put(at, FIRST_BOX);
    await redraw();
    document.getElementById(`box-${at}`)?.focus();
  }

  /** @type {(at: number, box: Edges | null) => void} */
  #put(at, box) {
    this.#save([...this.#boxes.slice(0, at), ...(box ? [box] : []), ...this.#boxes.slice(at + 1)]);
  }

  /** @param {number} at */
  #remove(at) {
    this.#put(at, null);
    document.getElementById("add-box")?.focus({ preventScroll: true });
  }

  /** @param {PointerEvent & {currentTarget: HTMLElement}} event */
  #start(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    if (event.button || !event.isPrimary || target.closest("button")) return;
    event.currentTarget.setPointerCapture(event.pointerId);
    const from = pointOf(event);
    const at = Number(target.closest(".drawn")?.getAttribute("data-at") ?? this.#boxes.length);
    const old = this.#boxes[at];
    const alter = target.matches(".corner") ? resized : moved;
    /** @param {number[]} point */
    const to = (point) => (old ? alter(old, [point[0] - from[0], point[1] - from[1]]) : between(from, point));
    this.#drag = { at, box: to(from), to };
  }

  /** A mere click draws nothing. */
  #end() {
    if (!this.#drag) return;
    const { at, box } = this.#drag;
    if (Math.min(box[2] - box[0], box[3] - box[1]) >= LEAST_SIDE / 2) this.#put(at, box);
    this.#drag = null;
  }

  /** @type {(event: KeyboardEvent, at: number) => void} */
  #onKey(event, at) {
    const step = stepOf(event);
    if (step) this.#put(at, (event.shiftKey ? resized : moved)(this.#boxes[at], step));
    else if (event.key === "Delete" || event.key === "Backspace") this.#remove(at);
    else return;
    event.preventDefault();
  }

  /** @type {(box: Edges, at: number) => View} */
  #drawn(box, at) {
    const [left, top, right, bottom] = box.map((it) => Math.round(100 * it));
    return h(
      "div.outline.drawn",
      {
        id: `box-${at}`,
        role: "application",
        tabIndex: 0,
        "data-at": at,
        "aria-label": `Box ${at + 1}, from ${left}% to ${right}% across, and ${top}% to ${bottom}% down`,
        style: placed(box),
        onkeydown: (event) => this.#onKey(event, at),
      },
      at !== this.#drag?.at && [
        h(
          "button",
          { type: "button", tabIndex: -1, "aria-label": `Remove box ${at + 1}`, onclick: () => this.#remove(at) },
          icon("close"),
        ),
        h("i.corner"),
      ],
    );
  }

  /**
   * @param {string} photo
   * @param {Edges[]} boxes
   * @param {(boxes: Edges[]) => void} save
   */
  view(photo, boxes, save) {
    this.#boxes = boxes;
    this.#save = save;
    const shown = [...boxes];
    if (this.#drag) shown[this.#drag.at] = this.#drag.box;
    /** @type {Properties<HTMLDivElement>} */
    const properties = {
      class: "marking boxing",
      onpointerdown: (event) => this.#start(event),
      onpointermove: (event) => {
        if (this.#drag && event.isPrimary) this.#drag.box = this.#drag.to(pointOf(event));
      },
      onpointerup: () => this.#end(),
      onpointercancel: () => {
        this.#drag = null;
      },
    };
    return framed(
      largePicture(photo),
      properties,
      shown.map((box, at) => this.#drawn(box, at)),
    );
  }
}
