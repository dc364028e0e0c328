// One waiting folder: how it was read, what did not arrive, and a row for each class.
import { deleteUploads } from "../core/changes.js";
import { h } from "../core/dom.js";
import { grouped, memo } from "../core/lists.js";
import { store } from "../core/store.js";
import { counted, naturally, number, spoken } from "../core/words.js";
import { badge, button, caution, link, quiet } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { folderOf, notesOf, sending } from "./adding.js";
import { ClassRow } from "./classrow.js";
import { amend, deletable, takeOff } from "./editing.js";

const CLASSES_NAMED = 3;
const PATHS_SHOWN = 200;

/** @param {Reading} reading */
function described(reading) {
  const names = [...new Set(Object.values(reading))].flatMap((it) => it ?? []).sort(naturally);
  const more = names.length > CLASSES_NAMED ? ", …" : "";
  return [
    h("strong", {}, names.length ? counted(names.length, "class") : "No classes"),
    h("small", {}, names.slice(0, CLASSES_NAMED).map(spoken).join(", ") + more),
  ];
}

/** @param {Waiting} folder */
function readingChoices(folder) {
  const { readings } = notesOf(folder);
  const choices = readings.map((reading, at) => {
    const press = () =>
      amend(folder, {
        layout: String(at),
        classes: Object.fromEntries(folder.files.map(({ path }) => [path, reading[folderOf(path)] ?? ""])),
      });
    return button(described(reading), press, {
      class: "reading",
      disabled: folder.is_learning,
      "aria-pressed": folder.layout === String(at),
    });
  });
  return (
    choices.length > 1 &&
    h(
      "div.stack.tight",
      { role: "group", "aria-label": "How to read the folder" },
      h("p.eyebrow", {}, "Read it as"),
      h("div.row", {}, choices),
    )
  );
}

/** @type {(folder: Waiting, state: "missing" | "refused", words: (count: string) => string) => Child} */
function absent(folder, state, words) {
  const files = folder.files.filter((it) => it.state === state);
  const rows = files
    .slice(0, PATHS_SHOWN)
    .map(({ path, error }) => h("li", {}, path, error && h("small", {}, ` ${error}`)));
  const more = files.length > PATHS_SHOWN && h("li", {}, `And ${number(files.length - PATHS_SHOWN)} more.`);
  const giveUp = button("Go on without them", () => takeOff(folder, files), {
    class: "small",
    disabled: folder.is_learning,
  });
  return (
    files.length &&
    h(
      "details.absent",
      {},
      h("summary", {}, words(counted(files.length, "photo"))),
      h("ul", { tabIndex: 0 }, rows, more),
      giveUp,
    )
  );
}

/** @type {(folder: Waiting, waiting: Waiting[]) => Child} */
function twice(folder, waiting) {
  const own = new Set(folder.files.filter((it) => it.state === "waiting").map((it) => it.photo));
  return waiting
    .slice(
      0,
      waiting.findIndex((it) => it.id === folder.id),
    )
    .map(({ name, files }) => {
      const count = new Set(files.map((it) => it.photo).filter((it) => own.has(it))).size;
      return count && caution(`${number(count)} of these are waiting already, in ${name}. A photo is learned once.`);
    });
}

export class FolderCard {
  /** @type {Map<string, ClassRow>} By the path of the first file, which a new name leaves as it is. */
  rows = new Map();
  #classes = memo((/** @type {Waiting} */ folder) => [
    ...grouped(
      folder.files.filter((it) => it.state !== "refused"),
      (it) => it.label,
    ).values(),
  ]);
  #twice = memo(twice);

  /** @param {Waiting} folder */
  view(folder) {
    this.rows = new Map(
      this.#classes(folder).map((files) => {
        const row = this.rows.get(files[0].path) ?? new ClassRow(folder, files);
        row.update(folder, files);
        return [files[0].path, row];
      }),
    );
    const isSending = sending.has(folder.id);
    const isBusy = isSending || folder.is_learning;
    const isKnown = folder.files.every((it) => it.state === "learned");
    const hasFresh = folder.files.some((it) => it.state === "waiting");
    const actions = [
      button(hasFresh ? "Move to the inbox" : "Dismiss", () => takeOff(folder, folder.files), { kind: "ghost" }),
      deletable(folder.files).length &&
        button("Delete", () => deleteUploads(deletable(folder.files)), { kind: "ghost", icon: "trash" }),
    ];
    const title = h(
      "div.row",
      {},
      icon("folder"),
      h("h2", {}, folder.name),
      h("small", {}, counted(folder.files.length, "photo")),
    );
    return h(
      "section.card.stack.waiting-folder",
      { key: folder.id, "aria-label": folder.name },
      h(
        "div.row.apart",
        {},
        title,
        isBusy ? badge(isSending ? "Uploading" : "Being learned", "good") : h("div.row", {}, actions),
      ),
      folder.is_learning &&
        quiet(
          "The names are fixed until the lesson ends. You can then rename a class under ",
          link("classes", "Classes"),
          ".",
        ),
      isKnown && quiet("The model has learned all of these already."),
      !isSending &&
        absent(folder, "missing", (count) => `${count} did not arrive. Add the folder again, and only those are sent.`),
      absent(folder, "refused", (count) => `${count} cannot be used.`),
      this.#twice(folder, store.waiting),
      folder.layout === "0" && notesOf(folder).warnings.map((it) => caution(it)),
      readingChoices(folder),
      h(
        "ul",
        {},
        [...this.rows.values()].map((row) => row.view()),
      ),
    );
  }
}
