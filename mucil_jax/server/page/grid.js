// Grids of photos, in which many can be selected by mouse or keyboard and then labelled at once.
import { ask, button, classField, counted, el, fill, form, present, quiet } from "./elements.js";
import { apiAddress, canChange, label, state } from "./model.js";

const PAGE = 60;

/**
 * A photo's picture, or a note in its place if the file is gone.
 * @param {string | null} id
 */
export function thumbnail(id, side = 320) {
  const picture = el("img", {
    loading: "lazy",
    alt: state.photos.get(id ?? "")?.name ?? "",
    src: apiAddress(`photos/${id}?side=${side}`),
  });
  picture.onerror = () => picture.replaceWith(el("span.gone", {}, "The file is gone", el("small", {}, picture.alt)));
  return picture;
}

/**
 * A grid that shows one page of its items, and more on request.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement} tile
 */
export function paged(items, tile, grid = el("div.grid")) {
  const showMore = () => {
    grid.append(...items.slice(grid.children.length, grid.children.length + PAGE).map(tile));
    Object.assign(more, {
      hidden: grid.children.length >= items.length,
      textContent: `Show more of the ${items.length}`,
    });
  };
  const more = button("", showMore);
  showMore();
  return [grid, more];
}

/** @param {HTMLElement} grid */
const tilesIn = (grid) => /** @type {HTMLElement[]} */ ([...grid.children]);
/** @param {HTMLElement} tile */
const idOf = (tile) => present(tile.dataset.id);

/**
 * Goes to the screen that explains a photo.
 * @param {string} id
 */
function explain(id) {
  location.hash = `try/${id}`;
}

/** One selection over any number of grids, with a bar of things to do to it. */
export class Selection {
  /** @type {Set<string>} */
  #ids = new Set();
  /** @type {HTMLElement[]} */
  #tiles = [];
  #last = "";
  #count = el("strong");
  #name = classField("Class", { required: true });

  /**
   * `actions` maps a button's text to a function of the selected ids.
   * @param {Record<string, (ids: string[]) => unknown>} actions
   */
  constructor(actions) {
    const labelAll = async () => {
      const name = this.#name.value.trim();
      const several = [...this.#ids].filter((id) => (state.photos.get(id)?.labels.length ?? 0) > 1).length;
      const title = `Replace all the classes of ${counted(several, "photo")} with ${name}?`;
      if (several && !(await ask(title, "Replace", quiet("To give several, write | between them.")))) return;
      await label([...this.#ids].map((id) => [id, name]));
    };
    const others = Object.entries(actions).map(([text, act]) => button(text, () => act([...this.#ids])));
    const clear = button("Clear", () => this.#set([...this.#ids], false));
    this.bar = el("div.selection", { hidden: true }, this.#count, form("Label", labelAll, this.#name), others, clear);
    const keys =
      "Click or press Space to select, with Shift for a range. Arrows move, A takes all, L labels, Enter explains.";
    this.hint = canChange() && el("p.quiet.keys", {}, keys);
  }

  /**
   * Makes a grid of items that have an `id`. `caption` gives what stands under one.
   * @template {{id: string}} Item
   * @param {Item[]} items
   * @param {string} title
   * @param {(item: Item) => Child} caption
   */
  grid(items, title, caption = () => null) {
    const ids = items.map((item) => item.id);
    const grid = el("div.grid", { role: "listbox", "aria-multiselectable": "true", "aria-label": title });
    /** @param {Item} item */
    const tile = (item) => {
      const isSelected = this.#ids.has(item.id);
      const properties = {
        role: "option",
        tabIndex: item === items[0] ? 0 : -1,
        "data-id": item.id,
        "aria-selected": isSelected,
      };
      const element = el("div.tile", properties, el("div.square", {}, thumbnail(item.id)), caption(item));
      element.title = state.photos.get(item.id)?.name ?? "";
      element.onclick = (event) => this.#toggle(item.id, ids, event.shiftKey);
      element.ondblclick = () => explain(item.id);
      element.onkeydown = (event) => this.#onKey(event, element, ids);
      element.onfocus = () => {
        for (const it of tilesIn(grid)) it.tabIndex = it === element ? 0 : -1;
      };
      this.#tiles.push(element);
      return element;
    };
    return paged(items, tile, grid);
  }

  /**
   * @param {KeyboardEvent} event
   * @param {HTMLElement} tile
   * @param {string[]} ids
   */
  #onKey(event, tile, ids) {
    const tiles = tilesIn(present(tile.parentElement));
    const columns = tiles.filter((it) => it.offsetTop === tiles[0].offsetTop).length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (step) {
      const next = tiles[tiles.indexOf(tile) + step];
      next?.focus();
      if (next && event.shiftKey) this.#set([idOf(tile), idOf(next)], true);
    } else if (event.key === " ") this.#toggle(idOf(tile), ids, event.shiftKey);
    else if (event.key === "a") this.#set(ids, true);
    else if (event.key === "l" && !event.ctrlKey && !event.metaKey) this.#name.focus();
    else if (event.key === "Escape") this.#set([...this.#ids], false);
    else if (event.key === "Enter") explain(idOf(tile));
    else return;
    event.preventDefault();
  }

  /**
   * @param {string} id
   * @param {string[]} ids
   * @param {boolean} isRange
   */
  #toggle(id, ids, isRange) {
    const [from, to] = [ids.indexOf(this.#last), ids.indexOf(id)].sort((a, b) => a - b);
    if (isRange && from >= 0) this.#set(ids.slice(from, to + 1), true);
    else this.#set([id], !this.#ids.has(id));
    this.#last = id;
  }

  /**
   * @param {string[]} ids
   * @param {boolean} isSelected
   */
  #set(ids, isSelected) {
    if (!canChange()) return;
    for (const id of ids) this.#ids[isSelected ? "add" : "delete"](id);
    for (const tile of this.#tiles) tile.setAttribute("aria-selected", String(this.#ids.has(idOf(tile))));
    fill(this.#count, `${counted(this.#ids.size, "photo")} selected`);
    this.bar.hidden = !this.#ids.size;
  }
}

export const whereUploadsGo = () =>
  quiet("Uploaded photos are kept on the server, in ", el("code", {}, state.model.uploads_folder), ".");
