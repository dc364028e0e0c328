// Grids of photos, in which many can be selected by mouse or keyboard and then labelled at once.
import { button, classField, counted, el, fill, form, quiet } from "./elements.js";
import { apiAddress, canChange, label, state } from "./model.js";

const PAGE = 60;

/** A photo's picture, or a note in its place if the file is gone. */
export function thumbnail(id, side = 320) {
  const picture = el("img", { loading: "lazy", alt: state.photos.get(id)?.name ?? "", src: apiAddress(`photos/${id}?side=${side}`) });
  picture.onerror = () => picture.replaceWith(el("span.gone", {}, "The file is gone", el("small", {}, picture.alt)));
  return picture;
}

/** A grid that shows one page of its items, and more on request. */
export function paged(items, tile, grid = el("div.grid")) {
  const showMore = () => {
    grid.append(...items.slice(grid.children.length, grid.children.length + PAGE).map(tile));
    Object.assign(more, { hidden: grid.children.length >= items.length, textContent: `Show more of the ${items.length}` });
  };
  const more = button("", showMore);
  showMore();
  return [grid, more];
}

/** One selection over any number of grids, with a bar of things to do to it. */
export class Selection {
  #ids = new Set();
  #tiles = [];
  #last = null;
  #count = el("strong");
  #name = classField("Class", { required: true });

  /** `actions` maps a button's text to a function of the selected ids. */
  constructor(actions) {
    const labelAll = () => label([...this.#ids].map((id) => [id, this.#name.value.trim()]));
    const others = Object.entries(actions).map(([text, act]) => button(text, () => act([...this.#ids])));
    const clear = button("Clear", () => this.#set([...this.#ids], false));
    this.bar = el("div.selection", { hidden: true }, this.#count, form("Label", labelAll, this.#name), others, clear);
    const keys = "Click or press Space to select, with Shift for a range. Arrows move, A takes all, L labels, Enter explains.";
    this.hint = canChange() && el("p.quiet.keys", {}, keys);
  }

  /** Makes a grid of items that have an `id`. `caption` gives what stands under one. */
  grid(items, title, caption = () => null) {
    const ids = items.map((item) => item.id);
    const grid = el("div.grid", { role: "listbox", "aria-multiselectable": "true", "aria-label": title });
    const tile = (item) => {
      const isSelected = this.#ids.has(item.id);
      const properties = { role: "option", tabIndex: item === items[0] ? 0 : -1, "data-id": item.id, "aria-selected": isSelected };
      const element = el("div.tile", properties, el("div.square", {}, thumbnail(item.id)), caption(item));
      element.title = state.photos.get(item.id)?.name ?? "";
      element.onclick = (event) => this.#toggle(item.id, ids, event.shiftKey);
      element.ondblclick = () => (location.hash = `try/${item.id}`);
      element.onkeydown = (event) => this.#onKey(event, element, ids);
      element.onfocus = () => [...grid.children].forEach((it) => (it.tabIndex = it === element ? 0 : -1));
      this.#tiles.push(element);
      return element;
    };
    return paged(items, tile, grid);
  }

  #onKey(event, tile, ids) {
    const tiles = [...tile.parentElement.children];
    const columns = tiles.filter((it) => it.offsetTop === tiles[0].offsetTop).length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    const next = tiles[tiles.indexOf(tile) + step];
    if (step) {
      next?.focus();
      if (next && event.shiftKey) this.#set([tile.dataset.id, next.dataset.id], true);
    } else if (event.key === " ") this.#toggle(tile.dataset.id, ids, event.shiftKey);
    else if (event.key === "a") this.#set(ids, true);
    else if (event.key === "l" && !event.ctrlKey && !event.metaKey) this.#name.focus();
    else if (event.key === "Escape") this.#set([...this.#ids], false);
    else if (event.key === "Enter") tile.ondblclick();
    else return;
    event.preventDefault();
  }

  #toggle(id, ids, isRange) {
    const [from, to] = [ids.indexOf(this.#last), ids.indexOf(id)].sort((a, b) => a - b);
    if (isRange && from >= 0) this.#set(ids.slice(from, to + 1), true);
    else this.#set([id], !this.#ids.has(id));
    this.#last = id;
  }

  #set(ids, isSelected) {
    if (!canChange()) return;
    for (const id of ids) this.#ids[isSelected ? "add" : "delete"](id);
    for (const tile of this.#tiles) tile.setAttribute("aria-selected", this.#ids.has(tile.dataset.id));
    fill(this.#count, `${counted(this.#ids.size, "photo")} selected`);
    this.bar.hidden = !this.#ids.size;
  }
}

export const whereUploadsGo = () => quiet("Uploaded photos are kept on the server, in ", el("code", {}, state.model.uploads_folder), ".");
