// The screen on which uploaded photos are sorted, accepted, and made into new classes.
import { dropZone, upload } from "./dropping.js";
import { button, classField, counted, el, empty, field, fill, form, grouped, heading, quiet } from "./elements.js";
import { Selection, whereUploadsGo } from "./grid.js";
import { canChange, deleteUploads, label, photosOf, run } from "./model.js";

/**
 * Each photo's placements by the last sort. A multi-label model gives one for each class that it finds.
 * @type {Map<string, Placement[]>}
 */
let sorted = new Map();
/** @param {string} id */
const classesOf = (id) => (sorted.get(id) ?? []).map((it) => it.label).sort();
/** @param {string} folder */
const isNew = (folder) => /^new-\d+$/.test(folder);
let names = "";

async function sort() {
  const placements = await run("sort", {
    names: names
      .split(",")
      .map((it) => it.trim())
      .filter(Boolean),
  });
  if (!placements) return;
  sorted = grouped(placements, ({ id }) => id);
  if (location.hash === "#inbox") dispatchEvent(new Event("hashchange"));
}

/**
 * Says what stands above a group of the inbox, what can be done with all of it, and what stands under each photo.
 * @param {Entry[]} photos
 * @returns {{title: string, note?: string, action?: Child, caption?: (photo: Entry) => Child}}
 */
function describe(photos) {
  const first = sorted.get(photos[0].id)?.[0];
  if (!first) return { title: "Not sorted yet" };
  /** @type {(classes: string[], isByHand: boolean) => unknown} */
  const labelAll = (classes, isByHand) =>
    label(
      photos.flatMap(({ id }) => classes.map((name) => /** @type {[string, string]} */ ([id, name]))),
      { isByHand },
    );
  if (first.folder === "uncertain") {
    const note = "The model is not sure of these. Select some, and label them.";
    return { title: "Uncertain", note, caption: ({ id }) => el("small", {}, `${classesOf(id).join(" | ")}?`) };
  }
  const classes = classesOf(first.id);
  if (!isNew(first.folder))
    return { title: classes.join(" | "), action: button("Accept all", () => labelAll(classes, false)) };
  const name = classField("Name this group", { required: true, value: first.name ?? "" });
  return {
    title: `New group ${first.folder.slice(4)}`,
    note: `These are alike, and of no known class.${first.seen.length ? ` Seen in them: ${first.seen.join("; ")}.` : ""}`,
    action: form("Learn this class", () => labelAll([name.value.trim()], true), name),
  };
}

/**
 * @param {string} folder
 * @param {Entry[]} photos
 * @param {Selection} selection
 */
function section(folder, photos, selection) {
  const { title, note, action, caption } = describe(photos);
  const top = el(
    "div.row.apart",
    {},
    el("h2", {}, title, " ", el("span.quiet", {}, counted(photos.length, "photo"))),
    canChange() && action,
  );
  return el(
    isNew(folder) ? "section.card.new" : "section.card",
    {},
    top,
    note && quiet(note),
    selection.grid(photos, title, caption),
  );
}

/** @param {HTMLElement} screen */
export function inbox(screen) {
  const photos = photosOf(null);
  const selection = new Selection({ Delete: deleteUploads });
  /** @param {string} folder */
  const rank = (folder) => (!folder ? 0 : isNew(folder) ? 1 : folder === "uncertain" ? 2 : 3);
  const groups = [
    ...grouped(photos, ({ id }) =>
      (sorted.get(id) ?? [])
        .map((it) => it.folder)
        .sort()
        .join("/"),
    ),
  ];
  groups.sort(([a], [b]) => rank(a) - rank(b) || a.localeCompare(b, undefined, { numeric: true }));
  const candidates = field("Names to suggest, with commas", { value: names, className: "wide" });
  candidates.oninput = () => {
    names = candidates.value;
  };
  /** @param {Dropped[]} items */
  const add = async (items) => (await upload(items)).length && sort();
  fill(
    screen,
    heading("Inbox", "Photos that are not learned yet. Sorting suggests their classes, and finds groups of new ones."),
    canChange() && [dropZone("Drop photos to sort here", "No class names are needed.", add), whereUploadsGo()],
    photos.length
      ? [
          form(sorted.size ? "Sort again" : "Sort", sort, candidates),
          selection.hint,
          groups.map((it) => section(...it, selection)),
        ]
      : empty("The inbox is empty", canChange() && "Drop new photos above, and they are sorted for you."),
    selection.bar,
  );
}
