// The screen with the score, the classes and their concepts, the history, and the exported model.
import {
  ask,
  button,
  counted,
  el,
  empty,
  field,
  fill,
  heading,
  lines,
  link,
  meter,
  percent,
  present,
  progressBar,
  quiet,
} from "./elements.js";
import { Selection, thumbnail, whereUploadsGo } from "./grid.js";
import { canChange, change, classNames, deleteUploads, forget, photosOf, request, state } from "./model.js";

const CONFUSIONS = 6;
const CHANGES = 8;
const CONCEPTS = 12;

/** @param {string} name */
async function rename(name) {
  const given = field("New name", { value: name, required: true });
  if (await ask(`Rename ${name}`, "Rename", given)) await change("edit", { rename: { [name]: given.value.trim() } });
}

/** @param {string} name */
async function merge(name) {
  const others = classNames()
    .filter((it) => it !== name)
    .map((it) => el("option", { value: it }, it));
  const target = el("select", { "aria-label": "Into" }, others);
  const note = quiet("The other class gets its photos and its concepts.");
  if (await ask(`Merge ${name} into`, "Merge", target, note)) await change("edit", { merge: { [name]: target.value } });
}

/** @param {string} name */
async function remove(name) {
  const note = quiet("The model forgets the class and its photos. No file is deleted, and Undo brings it back.");
  if (await ask(`Remove ${name}?`, "Remove", note)) await change("edit", { remove: [name] });
}

async function release() {
  const given = field("Former name", { required: true });
  const note = quiet(
    "A name that was renamed or merged away still means its old class. Once freed, it can name a new one.",
  );
  if (await ask("Free a former name", "Free", note, given)) await change("edit", { release: [given.value.trim()] });
}

/** @param {string} name */
async function editConcepts(name) {
  const box = el("textarea", { rows: 9, value: state.model.classes[name].join("\n"), "aria-label": "Concepts" });
  const note = quiet("Write one on each line, as something that can be seen: a forked tail.");
  if (await ask(`Concepts of ${name}`, "Save", note, box))
    await change("edit", { concepts: { [name]: lines(box.value) } });
}

/** @param {boolean} int8 */
async function download(int8) {
  let isWanted = true;
  const bar = progressBar("Exporting", () => {
    isWanted = false;
  });
  const file = await request(`export?int8=${int8}`)
    .then((it) => it.blob())
    .finally(bar.remove);
  const href = URL.createObjectURL(file);
  if (isWanted) el("a", { href, download: `${state.model.name}.onnx` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** @param {Score} score */
function scoreCard({ accuracy, images, basis, classes, caveats }) {
  const confusions = Object.entries(classes)
    .flatMap(([name, { mistaken_for: others }]) =>
      Object.entries(others).map(([other, count]) => ({ name, other, count })),
    )
    .sort((a, b) => b.count - a.count)
    .slice(0, CONFUSIONS)
    .map(({ name, other, count }) =>
      el("li", {}, `${count} × `, el("strong", {}, name), " taken for ", el("strong", {}, other)),
    );
  if (accuracy === null) return el("section.card", {}, el("h2", {}, "No score yet"), quiet(`Why: ${basis}.`));
  const score = [el("div.score", {}, percent(accuracy)), quiet(`right, of ${counted(images, "photo")}: ${basis}.`)];
  const mistakes = confusions.length
    ? [el("h3", {}, "Main confusions"), el("ul", {}, confusions)]
    : quiet("No class is taken for another.");
  return el(
    "section.card.halves",
    {},
    el(
      "div",
      {},
      score,
      caveats.map((it) => el("p.caveat", {}, it)),
    ),
    el("div", {}, mistakes),
  );
}

/** @param {string} name */
function classCard(name) {
  const photos = photosOf(name);
  const concepts = state.model.classes[name];
  const { recall } = present(state.model.score).classes[name];
  const actions = {
    Concepts: editConcepts,
    Rename: rename,
    ...(classNames().length > 1 && { Merge: merge, Remove: remove }),
  };
  return el(
    "section.card.class",
    { "aria-label": name },
    el(
      "div.strip",
      {},
      photos.slice(0, 4).map(({ id }) => el("div.square", {}, thumbnail(id))),
    ),
    el(
      "div.row.apart",
      {},
      el("h2", {}, name),
      link(`classes/${encodeURIComponent(name)}`, counted(photos.length, "photo")),
    ),
    recall !== null && el("div.rank", {}, el("span.quiet", {}, "Right"), meter(recall), percent(recall)),
    el(
      "div.chips",
      {},
      concepts.slice(0, CONCEPTS).map((it) => el("span.chip", {}, it)),
      concepts.length > CONCEPTS && "…",
    ),
    canChange() &&
      el(
        "div.row",
        {},
        Object.entries(actions).map(([text, act]) => button(text, () => act(name))),
      ),
  );
}

/**
 * @param {HTMLElement} screen
 * @param {string} name
 */
function onePage(screen, name) {
  const selection = new Selection({ Forget: forget });
  const photos = photosOf(name);
  const grid = photos.length
    ? [selection.hint, selection.grid(photos, name)]
    : empty("The model has no records of photos in this class");
  fill(screen, heading(name, link("classes", "← All classes")), grid, selection.bar);
}

/**
 * @param {HTMLElement} screen
 * @param {string} name
 */
export function classes(screen, name) {
  if (name) return onePage(screen, name);
  const { score, history, revision } = state.model;
  const uploads = [...state.photos.values()].filter((it) => it.is_upload).map(({ id }) => id);
  const changes = history
    .slice(-CHANGES)
    .reverse()
    .map((it) => {
      const title = `Revision ${it.revision}${it.undone ? ", undone" : it.revision === revision ? ", now" : ""}`;
      return el(
        "details",
        {},
        el("summary", {}, el("strong", {}, title), " ", it.summary[0]),
        it.summary.slice(1, 50).map((line) => quiet(line)),
      );
    });
  const steps = [button("Undo the last change", () => change("undo", {})), button("Redo", () => change("redo", {}))];
  const downloads = [button("Download", () => download(false)), button("Download in 8 bits", () => download(true))];
  fill(
    screen,
    heading("Classes", "What the model knows, and how well."),
    scoreCard(present(score)),
    el("div.cards", {}, classNames().map(classCard)),
    canChange() && button("Free a former name", release),
    el(
      "section.card",
      {},
      el("div.row.apart", {}, el("h2", {}, "History"), canChange() && el("div.row", {}, steps)),
      changes,
    ),
    el(
      "div.cards",
      {},
      el(
        "section.card",
        {},
        el("h2", {}, "Export"),
        quiet("One ONNX file, which runs without Python."),
        el("div.row", {}, downloads),
      ),
      el(
        "section.card",
        {},
        el("h2", {}, counted(uploads.length, "uploaded photo")),
        whereUploadsGo(),
        canChange() && uploads.length && button("Delete all uploads", () => deleteUploads(uploads)),
      ),
    ),
  );
}
