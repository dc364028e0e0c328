// Working with long lists.

/**
 * Maps each key to the list of the items that have it.
 * @template Item, Key
 * @param {Iterable<Item>} items
 * @param {(item: Item) => Key} keyOf
 */
export function grouped(items, keyOf) {
  /** @type {Map<Key, Item[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/**
 * Makes a function repeat its last result until it gets other arguments, so that a redraw does not redo its work.
 * @template {unknown[]} Given
 * @template Result
 * @param {(...given: Given) => Result} compute
 * @returns {(...given: Given) => Result}
 */
export function memo(compute) {
  /** @type {{given: Given, result: Result} | undefined} */
  let last;
  return (...given) => {
    if (!last?.given.every((it, at) => it === given[at])) last = { given, result: compute(...given) };
    return last.result;
  };
}
