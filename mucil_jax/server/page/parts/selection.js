// Which items of a grid are selected.

export class Selection {
  /** @type {Set<string>} */
  #ids = new Set();
  #anchor = "";

  /** @param {string} id */
  has(id) {
    return this.#ids.has(id);
  }

  /**
   * The selected ones of some items. What has left a grid is thus never acted on.
   * @template {{id: string}} Item
   * @param {Item[]} items
   */
  among(items) {
    return this.#ids.size ? items.filter(({ id }) => this.#ids.has(id)) : [];
  }

  /** @param {{id: string}[]} items */
  add(items) {
    for (const { id } of items) this.#ids.add(id);
  }

  /** @param {{id: string}[]} items */
  remove(items) {
    for (const { id } of items) this.#ids.delete(id);
  }

  /**
   * Deselects some items for an action, so that the next can be chosen meanwhile. They come back unless it succeeds.
   * @param {{id: string}[]} items
   * @param {() => unknown} action
   */
  async spend(items, action) {
    this.remove(items);
    const isDone = Boolean(await action());
    if (!isDone) this.add(items);
    return isDone;
  }

  /**
   * Switches the item at a position; or selects all from the one last switched up to it.
   * @param {{id: string}[]} items
   * @param {number} at
   * @param {boolean} isRange
   */
  toggle(items, at, isRange) {
    const { id } = items[at];
    const from = isRange ? items.findIndex((it) => it.id === this.#anchor) : -1;
    if (from >= 0) this.add(items.slice(Math.min(from, at), Math.max(from, at) + 1));
    else if (!this.#ids.delete(id)) this.#ids.add(id);
    this.#anchor = id;
  }
}
