// The screen on which photos are added, given class names, and learned.
import { dropZone, upload } from "./dropping.js";
import {
  ask,
  button,
  classField,
  counted,
  el,
  empty,
  fill,
  form,
  grouped,
  heading,
  link,
  notice,
  present,
  quiet,
} from "./elements.js";
import { thumbnail, whereUploadsGo } from "./grid.js";
import { canChange, classNames, label, post, remembered, state } from "./model.js";

const SHOWN = 8;
const TEXT = /\.(txt|csv|tsv|jsonl?|ndjson|geojson|xml|ddb)$/i;

/**
 * Asks the server which class each dropped path gives. It gets the start of the text files, and more of the largest.
 * @param {Dropped[]} items
 */
async function layoutOf(items) {
  const texts = items
    .filter(({ path }) => TEXT.test(path))
    .sort((a, b) => b.file.size - a.file.size)
    .slice(0, 2000);
  /** @type {(item: Dropped, at: number) => Promise<[string, string]>} */
  const start = async ({ path, file }, at) => [path, await file.slice(0, at < 20 ? 2 ** 15 : 2 ** 8).text()];
  const starts = Object.fromEntries(await Promise.all(texts.map(start)));
  return post("layout", { paths: items.map(({ path }) => path), starts });
}

/** @param {HTMLElement} screen */
export function teach(screen) {
  if (!canChange())
    return fill(screen, empty("This server is read-only", "You can still ", link("try", "try a photo"), "."));
  // A photo waits until it has been given a class, here or on another screen.
  /** @type {(id: string, name: string, before: Batch["before"]) => boolean} */
  const isWaiting = (id, name, before) =>
    state.photos.get(id)?.label === before[id] && !state.photos.get(id)?.labels.includes(name);
  const batches = remembered
    .get("batches")
    .map(({ name, ids, before }) => ({ name, before, ids: ids.filter((id) => isWaiting(id, name, before)) }))
    .filter(({ ids }) => ids.length);
  const save = (kept = batches) => remembered.set("batches", kept);
  /** @param {Batch[]} kept */
  const redraw = (kept) => {
    save(kept);
    if (screen.isConnected) teach(screen);
    else dispatchEvent(new Event("hashchange"));
  };

  /** @type {(photos: Dropped[], files: Dropped[]) => Promise<void>} */
  const add = async (photos, files) => {
    const { classes, warnings } = await layoutOf(files);
    const names = new Map(Object.entries(classes));
    const byName = grouped(await upload(photos, warnings), ({ path }) => names.get(path) ?? "");
    const added = [...byName].sort().map(([name, own]) => {
      const before = Object.fromEntries(own.map(({ id }) => [id, present(state.photos.get(id)).label]));
      return { name, before, ids: [...new Set(own.map(({ id }) => id))] };
    });
    redraw([...batches, ...added]);
  };
  const learn = async () => {
    const named = batches.filter(({ name }) => name);
    if (!named.length) return notice("error", "Give at least one of these a class name first.");
    /** @type {[id: string, name: string][]} */
    const pairs = named.flatMap(({ name, ids }) => ids.map((id) => [id, name]));
    if (state.model.is_multi_label) {
      // A photo gains its batches' classes, and keeps those that it has.
      for (const [id] of [...pairs]) for (const name of present(state.photos.get(id)).labels) pairs.push([id, name]);
    }
    const disputed = [...grouped(pairs, ([id]) => id)].filter(([, own]) => own.some(([, name]) => name !== own[0][1]));
    const ids = new Set(state.model.is_multi_label ? [] : disputed.map(([id]) => id));
    const names = quiet(
      [...ids]
        .slice(0, SHOWN)
        .map((id) => present(state.photos.get(id)).name)
        .join(", "),
    );
    if (
      ids.size &&
      !(await ask(`Leave out ${counted(ids.size, "photo")} that you put in two classes?`, "Learn the rest", names))
    )
      return;
    if (
      await label(
        pairs.filter(([id]) => !ids.has(id)),
        { isByHand: false },
      )
    )
      redraw(batches.filter(({ name }) => !name));
  };
  /** @param {Batch} batch */
  const card = (batch) => {
    const name = classField("Class name", { value: batch.name });
    name.oninput = () => {
      batch.name = name.value.trim();
      save();
    };
    const remove = button("Leave in the inbox", () => redraw(batches.filter((it) => it !== batch)));
    const strip = el(
      "div.strip",
      {},
      batch.ids.slice(0, SHOWN).map((id) => el("div.square", {}, thumbnail(id))),
    );
    return el(
      "section.card.batch",
      {},
      el("div.row", {}, name, quiet(counted(batch.ids.length, "photo")), remove),
      strip,
    );
  };

  const known = classNames();
  const lead = known.length
    ? [
        "Add a class, or more photos of one. The model keeps the ",
        link("classes", counted(known.length, "class")),
        " that it knows.",
      ]
    : "Start with two or more classes, and ten or so photos of each. The model chooses their concepts.";
  fill(
    screen,
    heading("Teach", lead),
    dropZone(
      "Drop folders or photos here",
      "Each folder becomes a class, which you can rename before it is learned.",
      add,
    ),
    whereUploadsGo(),
    batches.map(card),
    batches.length &&
      el("div.selection", {}, quiet("Photos without a class name stay in the inbox."), form("Learn", learn)),
  );
}
