// A grid of any number of photos. It scrolls with the window, and only the rows in view have elements. Focus stays on
// the grid itself, which names its active tile, so that it survives that tile's leaving the page.
import { isBeingLearned } from "../core/changes.js";
import { h, patch, present } from "../core/dom.js";
import { icon } from "./icons.js";
import { fileName, thumbnail } from "./photo.js";

// In rem. The height of a caption's line is also in photos.css.
const GAP = 0.75;
const LINE = 1.15;
const CAPTION_PADDING = 0.5;
const PICTURE_SHAPE = 3 / 4;
const LARGE_PIXELS = 300;
const SPARE_ROWS = 2;
const RUSHING_PIXELS = 80; // In one frame.
const SETTLE_MILLISECONDS = 90;

let gridCount = 0;

/**
 * @template Item
 * @typedef {object} GridOptions
 * @property {(item: Item) => unknown} open What Enter and a double click do; without a selection, any click.
 * @property {import("./selection.js").Selection | null} [selection]
 * @property {(item: Item) => Child} [caption] Stands above the file's name.
 * @property {number} [lines] How many lines the caption has.
 * @property {(item: Item) => Child} [overlay] Lies on the picture.
 * @property {(item: Item) => Child} [picture] Takes the place of the thumbnail.
 * @property {number} [size] A tile's least width, in rem.
 * @property {Record<string, () => unknown>} [keys] More keys, such as `l` and `Delete`.
 */

/** @template {{id: string, photo?: string}} Item An item shows the `photo` with that id, or else with its own. */
export class Grid {
  #name = `grid${++gridCount}`;
  #element = document.createElement("div");
  #ruler = document.createElement("div");
  /** @type {Item[]} */
  #items = [];
  #label = "";
  #options;
  #active = 0;
  #layout = { columns: 1, width: 0, height: 0, gap: 0 };
  #rows = { first: 0, last: 0 };
  /** @type {Set<string>} */
  #pictured = new Set();
  #lastTop = 0;
  #settling = 0;

  /** @param {GridOptions<Item>} options */
  constructor(options) {
    this.#options = options;
    new ResizeObserver(() => this.#paint()).observe(this.#ruler);
    addEventListener("scroll", () => this.#onScroll(), { passive: true });
    addEventListener("resize", () => this.#paint());
  }

  /**
   * Shows some items. `options` replace those given before.
   * @param {Item[]} items
   * @param {string} label
   * @param {Partial<GridOptions<Item>>} options
   */
  view(items, label, options = {}) {
    if (items !== this.#items) {
      const found = items.findIndex((it) => it.id === this.#items[this.#active]?.id);
      this.#active = found >= 0 ? found : Math.max(0, Math.min(this.#active, items.length - 1));
    }
    this.#items = items;
    this.#label = label;
    Object.assign(this.#options, options);
    this.#paint();
    requestAnimationFrame(() => this.#onScroll()); // What is drawn around the grid may move it.
    return this.#element;
  }

  focus() {
    /** @type {HTMLElement | null} */ (this.#element.querySelector(".grid"))?.focus({ preventScroll: true });
  }

  /** While the window scrolls too fast for anything to be seen, new tiles wait for their pictures. */
  #onScroll() {
    if (!this.#ruler.offsetWidth) return;
    const isRushing = Math.abs(scrollY - this.#lastTop) > RUSHING_PIXELS;
    this.#lastTop = scrollY;
    if (isRushing) {
      clearTimeout(this.#settling);
      this.#settling = setTimeout(() => {
        this.#settling = 0;
        this.#paint();
      }, SETTLE_MILLISECONDS);
    }
    const { first, last } = this.#rowsInView();
    if (first !== this.#rows.first || last !== this.#rows.last) this.#paint();
  }

  #rowsInView() {
    const { height, gap } = this.#layout;
    const top = -this.#ruler.getBoundingClientRect().top;
    const first = Math.max(0, Math.floor(top / (height + gap)) - SPARE_ROWS);
    return { first, last: Math.max(first, Math.ceil((top + innerHeight) / (height + gap)) + SPARE_ROWS) };
  }

  #measure() {
    const { size = 9.5, lines = 0 } = this.#options;
    const rem = Number.parseFloat(getComputedStyle(document.documentElement).fontSize);
    const whole = this.#ruler.offsetWidth;
    const gap = GAP * rem;
    const columns = Math.max(1, Math.floor((whole + gap) / (size * rem + gap)));
    const width = (whole + gap) / columns - gap;
    const height = Math.round(width * PICTURE_SHAPE + ((lines + 2) * LINE + CAPTION_PADDING) * rem);
    this.#layout = { columns, width, height, gap };
    this.#rows = this.#rowsInView();
  }

  #paint() {
    if (this.#ruler.offsetWidth) this.#measure();
    const { columns, width, height, gap } = this.#layout;
    const from = this.#rows.first * columns;
    const inView = this.#items.slice(from, this.#rows.last * columns);
    const positions = new Set(inView.map((_, at) => from + at));
    if (!this.#settling) this.#pictured = new Set(inView.map(({ id }) => id));
    if (this.#items.length && width) positions.add(this.#active);
    const grid = h(
      "div.grid",
      {
        role: "listbox",
        tabIndex: 0,
        "aria-label": this.#label,
        "aria-multiselectable": !!this.#options.selection,
        "aria-activedescendant": positions.size ? `${this.#name}-${this.#active}` : null,
        style: {
          height: `${Math.ceil(this.#items.length / columns) * (height + gap)}px`,
          "--tile-width": `${width}px`,
          "--tile-height": `${height}px`,
        },
        onkeydown: (event) => this.#onKey(event),
        onfocus: ({ currentTarget }) => currentTarget.matches(":focus-visible") && this.#keepActiveInView(),
      },
      [...positions].sort((a, b) => a - b).map((at) => this.#tile(at)),
    );
    patch(this.#element, [this.#ruler, grid]);
  }

  /** @param {number} at */
  #tile(at) {
    const item = this.#items[at];
    const photo = item.photo ?? item.id;
    const { columns, width, height, gap } = this.#layout;
    const { open, selection, caption, overlay, picture } = this.#options;
    /** @param {MouseEvent} event */
    const onclick = ({ target, shiftKey }) => {
      this.#active = at;
      if (!selection || /** @type {Element} */ (target).closest(".opener")) open(item);
      else selection.toggle(this.#items, at, shiftKey);
    };
    return h(
      "div.tile",
      {
        key: item.id,
        id: `${this.#name}-${at}`,
        class: at === this.#active && "active",
        "data-learning": isBeingLearned(photo) || null,
        role: "option",
        "aria-selected": selection?.has(item.id) ?? false,
        "aria-posinset": at + 1,
        "aria-setsize": this.#items.length,
        style: { left: `${(at % columns) * (width + gap)}px`, top: `${Math.floor(at / columns) * (height + gap)}px` },
        onclick,
        ondblclick: () => selection && open(item),
      },
      h(
        "div.picture",
        {},
        this.#pictured.has(item.id) && (picture?.(item) ?? thumbnail(photo, width > LARGE_PIXELS ? 720 : 320)),
        overlay?.(item),
        selection && [h("span.tick", {}, icon("check")), h("span.opener", { title: "Open" }, icon("open"))],
      ),
      h("div.caption", {}, caption?.(item), fileName(photo)),
    );
  }

  /** The position of the first tile that is wholly below the page's header, and how many rows fit from there. */
  #window() {
    const { columns, height, gap } = this.#layout;
    const margin = Number.parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop);
    const row = Math.max(0, Math.ceil((margin - this.#ruler.getBoundingClientRect().top) / (height + gap)));
    return { first: row * columns, rows: Math.max(1, Math.floor((innerHeight - margin) / (height + gap))) };
  }

  /** If the active tile was scrolled away, the first one in view takes its place. */
  #keepActiveInView() {
    const box = document.getElementById(`${this.#name}-${this.#active}`)?.getBoundingClientRect();
    if (!box || (box.bottom > 0 && box.top < innerHeight)) return;
    this.#active = Math.min(this.#window().first, this.#items.length - 1);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const { open, selection, keys = {} } = this.#options;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const isChord = event.ctrlKey || event.metaKey || event.altKey;
    if (!this.#items.length || (isChord && !["a", "Home", "End"].includes(key))) return;
    const { columns } = this.#layout;
    const page = columns * this.#window().rows;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    const step = { ...steps, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[key];
    this.#keepActiveInView();
    if (step) this.#move(step, event.shiftKey);
    else if (key === "Enter" || (key === " " && !selection)) open(this.#items[this.#active]);
    else if (key === " ") selection?.toggle(this.#items, this.#active, event.shiftKey);
    else if (key === "a") selection?.add(this.#items);
    else if (key === "Escape") selection?.remove(this.#items);
    else if (key in keys) keys[key]();
    else return;
    event.preventDefault();
  }

  /** @type {(step: number, isSelecting: boolean) => void} */
  #move(step, isSelecting) {
    const from = this.#active;
    if (step === -this.#layout.columns && from + step < 0) return;
    this.#active = Math.max(0, Math.min(from + step, this.#items.length - 1));
    const passed = this.#items.slice(Math.min(from, this.#active), Math.max(from, this.#active) + 1);
    if (isSelecting) this.#options.selection?.add(passed);
    this.#paint();
    present(document.getElementById(`${this.#name}-${this.#active}`)).scrollIntoView({ block: "nearest" });
  }
}
