// The inbox as the screen shows it: places to go to, each with tiles for its photos and bursts.
import { grouped } from "../core/lists.js";
import { spokenList } from "../core/words.js";

/**
 * @typedef {object} Item One tile.
 * @property {string} id Of the photo that it shows.
 * @property {InboxRow[]} rows That photo, or all the frames that its burst has in the group.
 * @property {InboxRow} best The row of the photo that it shows.
 * @property {InboxGroup} group
 * @property {string} [reason] Why it is worth labelling.
 */

/**
 * @typedef {object} Place
 * @property {string} key What follows `#inbox/`.
 * @property {InboxGroup["kind"] | "all" | "next"} kind
 * @property {string} title
 * @property {Item[]} items
 * @property {number} count Of photos.
 * @property {InboxGroup} [group]
 */

/** @param {InboxGroup} group */
export function titleOf({ kind, number, labels }) {
  if (kind === "class") return spokenList(labels);
  return { unsorted: "Not sorted yet", new: `New group ${number}`, uncertain: "Uncertain", aside: "Set aside" }[kind];
}

/** @param {Item[]} items */
export const idsOf = (items) => items.flatMap(({ rows }) => rows.map(({ id }) => id));

/** @type {(group: InboxGroup, joinsBursts: boolean) => Item[]} */
function itemsOf(group, joinsBursts) {
  const bursts = grouped(group.photos, (row) => (joinsBursts && row.burst) || row);
  return [...bursts.values()].map((rows) => {
    const best = rows.find((row) => row.is_best) ?? rows[0];
    return { id: best.id, rows, best, group };
  });
}

/**
 * All photos, those to label next, and then each group.
 * @param {Inbox} inbox
 * @param {boolean} joinsBursts
 * @returns {Place[]}
 */
export function placesOf({ groups, next }, joinsBursts) {
  const own = groups.map((group) => ({
    key: `group ${group.key}`,
    kind: group.kind,
    title: titleOf(group),
    items: itemsOf(group, joinsBursts),
    count: group.photos.length,
    group,
  }));
  const singles = new Map(groups.flatMap((group) => itemsOf(group, false)).map((item) => [item.id, item]));
  const picks = next.picks.flatMap(({ id, reason }) => {
    const item = singles.get(id);
    return item ? [{ ...item, reason }] : [];
  });
  return [
    { key: "", kind: "all", title: "All photos", items: own.flatMap(({ items }) => items), count: singles.size },
    { key: "next", kind: "next", title: "Label next", items: picks, count: picks.length },
    ...own,
  ];
}
