// The screen on which uploaded photos are sorted, accepted, and made into new classes.
import { dropZone, upload } from "./dropping.js";
import { button, classField, counted, el, empty, field, fill, form, grouped, heading, quiet } from "./elements.js";
import { Selection, whereUploadsGo } from "./grid.js";
import { canChange, deleteUploads, label, photosOf, run } from "./model.js";

const sorted = new Map();  // Each photo's placement by the last sort.
const isNew = (folder) => /^new-\d+$/.test(folder);
let names = "";

async function sort() {
  const placements = await run("sort", { names: names.split(",").map((it) => it.trim()).filter(Boolean) });
  if (!placements) return;
  sorted.clear();
  for (const placement of placements) sorted.set(placement.id, placement);
  if (location.hash === "#inbox") dispatchEvent(new Event("hashchange"));
}

function section(folder, photos, selection) {
  const first = sorted.get(photos[0].id);
  const labelAll = (name, how) => label(photos.map(({ id }) => [id, name]), how);
  let [title, note, action, caption] = [folder, null, null, undefined];
  if (!folder) [title, note] = ["Not sorted yet", null];
  else if (folder === "uncertain") {
    [title, note] = ["Uncertain", "The model is not sure of these. Select some, and label them."];
    caption = ({ id }) => el("small", {}, `${sorted.get(id).label}?`);
  } else if (isNew(folder)) {
    const name = classField("Name this group", { required: true, value: first.name ?? "" });
    title = `New group ${folder.slice(4)}`;
    note = `These are alike, and of no known class.${first.seen.length ? ` Seen in them: ${first.seen.join("; ")}.` : ""}`;
    action = form("Learn this class", () => labelAll(name.value.trim()), name);
  } else [title, action] = [first.label, button("Accept all", () => labelAll(first.label, { isByHand: false }))];
  const top = el("div.row.apart", {}, el("h2", {}, title, " ", el("span.quiet", {}, counted(photos.length, "photo"))), canChange() && action);
  return el(isNew(folder) ? "section.card.new" : "section.card", {}, top, note && quiet(note), selection.grid(photos, title, caption));
}

export function inbox(screen) {
  const photos = photosOf(null);
  const selection = new Selection({ Delete: deleteUploads });
  const rank = (folder) => (!folder ? 0 : isNew(folder) ? 1 : folder === "uncertain" ? 2 : 3);
  const groups = [...grouped(photos, ({ id }) => sorted.get(id)?.folder ?? "")];
  groups.sort(([a], [b]) => rank(a) - rank(b) || a.localeCompare(b, undefined, { numeric: true }));
  const candidates = field("Names to suggest, with commas", { value: names, className: "wide" });
  candidates.oninput = () => (names = candidates.value);
  const add = async (items) => (await upload(items)).length && sort();
  fill(
    screen,
    heading("Inbox", "Photos that are not learned yet. Sorting suggests their classes, and finds groups of new ones."),
    canChange() && [dropZone("Drop photos to sort here", "No class names are needed.", add), whereUploadsGo()],
    photos.length
      ? [form(sorted.size ? "Sort again" : "Sort", sort, candidates), selection.hint, groups.map((it) => section(...it, selection))]
      : empty("The inbox is empty", canChange() && "Drop new photos above, and they are sorted for you."),
    selection.bar,
  );
}
