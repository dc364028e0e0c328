// The page of one class: its concepts, its photos, and what can be done to it.
import { forget } from "../core/changes.js";
import { h } from "../core/dom.js";
import { addressOf, go } from "../core/router.js";
import { canChange, classNames, store } from "../core/store.js";
import { counted, number, spoken, spokenList } from "../core/words.js";
import { button, empty, heading, quiet } from "../parts/controls.js";
import { Grid } from "../parts/grid.js";
import { icon } from "../parts/icons.js";
import { keyHints, Labeller } from "../parts/labeller.js";
import { Selection } from "../parts/selection.js";
import { editConcepts, merge, remove, rename } from "./edits.js";
import { recalled } from "./score.js";

const back = () => h("a.button.ghost.back", { href: addressOf("classes") }, icon("back"), "All classes");

/** @param {string} name */
function concepts(name) {
  const chips = store.model.classes[name].map((it) => h("li.chip", {}, it));
  const edit = canChange() && button("Concepts", () => editConcepts(name), { icon: "edit", class: "small" });
  return h(
    "section.card.stack.tight",
    {},
    h("div.row.apart", {}, h("h2", {}, "What describes it"), edit),
    chips.length ? h("ul.chips", {}, chips) : quiet("It has no concepts."),
  );
}

/** @type {(name: string, count: number) => Child} */
function top(name, count) {
  if (!classNames().includes(name))
    return heading(name, `${counted(count, "photo")}, learned as showing none of the classes.`);
  const recall = store.model.score?.classes[name]?.recall;
  const actions = canChange() && [
    button("Rename", () => rename(name)),
    classNames().length > 1 && [
      button("Merge", () => merge(name)),
      button("Remove", () => remove(name, count), { kind: "danger" }),
    ],
  ];
  const facts = [counted(count, "photo"), recall != null && ` · ${recalled(recall)} when held out`];
  return [heading(spoken(name), facts, actions), concepts(name)];
}

/** @param {() => Map<string, Entry[]>} photosByClass */
export function classPage(photosByClass) {
  const selection = new Selection();
  const labeller = new Labeller(selection, () => grid.focus());
  /** @type {Grid<Entry>} */
  const grid = new Grid({ open: ({ id }) => go("try", id), keys: { l: () => labeller.focus() } });
  /** @param {Entry} photo */
  const allClasses = ({ labels }) => h("strong.line", { title: spokenList(labels) }, spokenList(labels));

  return {
    /** @param {string} name */
    view(name) {
      const photos = photosByClass().get(name);
      const note = "It may have been renamed, merged or removed. The history, under All classes, says which.";
      if (!photos) return [back(), empty("classes", `There is no class called ${spoken(name)}`, note)];
      const looks = store.model.is_multi_label ? { caption: allClasses, lines: 1 } : { caption: undefined, lines: 0 };
      const list = photos.length
        ? [
            canChange() && keyHints(),
            grid.view(photos, spoken(name), { ...looks, selection: canChange() ? selection : null }),
          ]
        : empty("try", "The model has no records of this class's photos");
      return [back(), top(name, photos.length), list];
    },

    /** @param {string} name */
    bar(name) {
      const photos = selection.among(photosByClass().get(name) ?? []);
      const ids = photos.map(({ id }) => id);
      const forgetAll = async () => (await forget(ids)) && selection.remove(photos);
      return labeller.view(photos, ids, button(`Forget ${number(ids.length)}`, forgetAll, { kind: "danger" }));
    },
  };
}
