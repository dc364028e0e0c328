// The photos of one class in a waiting folder: its name, which can be changed, and a look at them.
import { h } from "../core/dom.js";
import { memo } from "../core/lists.js";
import { go } from "../core/router.js";
import { hasModel, store } from "../core/store.js";
import { counted, number, spoken } from "../core/words.js";
import { ClassBox, knownClass } from "../parts/classbox.js";
import { badge, button } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { Grid } from "../parts/grid.js";
import { framed, largePicture } from "../parts/marks.js";
import { square } from "../parts/photo.js";
import { Selection } from "../parts/selection.js";
import { amend } from "./editing.js";

const IN_STRIP = 8;

/** @param {{id: string, photo: string}} item */
const open = ({ id, photo }) =>
  hasModel() ? go("try", photo) : ask(id, null, framed(largePicture(photo), {}), { isWide: true });

export class ClassRow {
  #box = new ClassBox({ label: "Class name", isFree: true, onchoose: () => this.saveName() });
  #selection = new Selection();
  /** @type {Grid<{id: string, photo: string}> | null} It is made when all the photos are first asked for. */
  #grid = null;
  #isOpen = false;
  /** @type {string | null} The name that the server had when the field was last filled. */
  #label = null;
  /** @type {string | null} */
  #sending = null;
  #items = memo((/** @type {WaitingFile[]} */ files) =>
    files.flatMap(({ path, photo }) => (photo ? { id: path, photo } : [])),
  );

  /**
   * @param {Waiting} folder
   * @param {WaitingFile[]} files
   */
  constructor(folder, files) {
    this.folder = folder;
    this.files = files;
  }

  /** @type {(folder: Waiting, files: WaitingFile[]) => void} */
  update(folder, files) {
    this.folder = folder;
    this.files = files;
    if (this.#label !== files[0].label || folder.is_learning) this.#box.text = spoken(files[0].label);
    this.#label = files[0].label;
  }

  selected() {
    const paths = new Set(this.#isOpen ? this.#selection.among(this.#items(this.files)).map((it) => it.id) : []);
    return paths.size ? this.files.filter((it) => paths.has(it.path)) : [];
  }

  /** Saves the typed name, if it is new. If that fails, the field goes back to the one that holds. */
  async saveName() {
    if (this.#box.text.trim() === spoken(this.files[0].label) || this.#sending === this.#box.name) return;
    const { name } = this.#box;
    this.#sending = name;
    await amend(this.folder, { classes: Object.fromEntries(this.files.map(({ path }) => [path, name])) });
    if (this.#sending !== name) return;
    this.#sending = null;
    if (this.#box.name === name) this.#label = null;
  }

  #facts() {
    const { label } = this.files[0];
    /** @param {WaitingFile["state"]} state */
    const having = (state) => this.files.filter((it) => it.state === state);
    const [fresh, learned, missing] = [having("waiting"), having("learned"), having("missing")];
    const moving =
      label &&
      !store.model.is_multi_label &&
      fresh.filter((it) => store.photos.get(it.photo ?? "")?.label != null).length;
    const kind = !label
      ? badge("Needs a name", "warn")
      : knownClass(label)
        ? badge("Known class")
        : badge("New class", "good");
    const counts = [
      (fresh.length || !learned.length) && counted(fresh.length, "photo"),
      learned.length && `${number(learned.length)} learned already`,
      missing.length && `${number(missing.length)} to come`,
      moving && `${number(moving)} will move from another class`,
    ];
    return h("div.row", {}, kind, h("small", {}, counts.filter(Boolean).join(" · ")));
  }

  view() {
    const items = this.#items(this.files);
    const toggle = () => {
      this.#isOpen = !this.#isOpen;
      this.#grid ??= new Grid({ open, selection: this.#selection });
    };
    const name = this.#box.view({
      disabled: this.folder.is_learning,
      onfocusout: () => this.saveName(),
      onkeyup: ({ key }) => key === "Enter" && this.saveName(),
    });
    return h(
      "li.waiting-class",
      { key: this.files[0].path },
      h("div.stack.tight", {}, h("div.row", {}, name), this.#facts()),
      h("div.strip", {}, !this.#isOpen && items.slice(0, IN_STRIP).map((it) => square(it.photo))),
      items.length &&
        button(this.#isOpen ? "Hide" : "See all", toggle, { kind: "ghost", "aria-expanded": this.#isOpen }),
      this.#isOpen &&
        h("div.all", {}, this.#grid?.view(items, `Photos of ${spoken(this.files[0].label) || "no class"}`)),
    );
  }
}
