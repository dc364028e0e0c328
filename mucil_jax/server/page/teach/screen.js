// The screen on which folders are added, checked, and learned. The server keeps them while they wait.
import { deleteUploads } from "../core/changes.js";
import { h } from "../core/dom.js";
import { memo } from "../core/lists.js";
import { addressOf } from "../core/router.js";
import { canChange, classNames, hasModel, isChanging, store } from "../core/store.js";
import { counted, number } from "../core/words.js";
import { button, empty, heading, link } from "../parts/controls.js";
import { dropZone } from "../parts/dropping.js";
import { add, sending } from "./adding.js";
import { deletable, saved, takeOff } from "./editing.js";
import { FolderCard } from "./folder.js";
import { lessonOf, startLesson } from "./lesson.js";

const FIRST_STEPS = [
  [
    "Add photos",
    "One folder for each class, with ten or so photos in it. You see how they were read before anything is learned.",
  ],
  [
    "Learn",
    "The first lesson may download pretrained models, so it takes longest. More classes can come later, and none is forgotten.",
  ],
  [
    "See why",
    "Try a photo to see the regions that voted. If the model leans on a ruler or a date stamp, stop it under Audit.",
  ],
];

const firstSteps = () =>
  h(
    "ol.first-steps",
    {},
    FIRST_STEPS.map(([title, text], at) =>
      h("li.card", {}, h("span", { "aria-hidden": true }, String(at + 1)), h("h3", {}, title), h("p.quiet", {}, text)),
    ),
  );

const nextSteps = () =>
  h(
    "div.row.next-steps",
    {},
    h("a.button", { href: addressOf("try") }, "Try a photo"),
    h("a.button", { href: addressOf("audit") }, "See what the classes rest on"),
  );

/** @returns {PageScreen} */
export function teach() {
  /** @type {Map<string, FolderCard>} */
  let cards = new Map();
  const lesson = memo(lessonOf);

  function view() {
    if (!canChange())
      return empty("teach", "This server is read-only", ["You can still ", link("try", "try a photo"), "."]);
    cards = new Map(store.waiting.map(({ id }) => [id, cards.get(id) ?? new FolderCard()]));
    const lead = hasModel()
      ? [
          "Add a class, or more photos of one. The model keeps the ",
          link("classes", counted(classNames().length, "class")),
          " that it knows.",
        ]
      : "Show the model two or more kinds of thing, and it learns to tell them apart.";
    return [
      heading(hasModel() ? "Teach" : "Teach your first classes", lead),
      dropZone("Drop folders or photos here", "Each folder becomes a class.", add, { isSlim: cards.size > 0 }),
      store.waiting.map((folder) => cards.get(folder.id)?.view(folder)),
      !cards.size && (hasModel() ? nextSteps() : firstSteps()),
      h(
        "small",
        {},
        "Photos go only to the machine that serves this page, into ",
        h("code", {}, store.model.uploads_folder),
        ".",
      ),
    ];
  }

  function selectionBar() {
    const chosen = store.waiting
      .filter((folder) => !folder.is_learning)
      .map((folder) => ({
        folder,
        files: [...(cards.get(folder.id)?.rows.values() ?? [])].flatMap((row) => row.selected()),
      }))
      .filter(({ files }) => files.length);
    const move = () => Promise.all(chosen.map(({ folder, files }) => takeOff(folder, files)));
    const all = chosen.flatMap(({ files }) => files);
    const remove =
      deletable(all).length && button("Delete", () => deleteUploads(deletable(all)), { kind: "danger", icon: "trash" });
    return (
      all.length && [
        h("strong", {}, `${number(all.length)} selected`),
        h("div.row", {}, button("Move to the inbox", move), remove),
      ]
    );
  }

  function lessonBar() {
    const { pairs, classes } = lesson(store.waiting);
    const unnamed = store.waiting.flatMap((it) => it.files).filter((it) => it.state === "waiting" && !it.label).length;
    if (!pairs.length && !unnamed) return null;
    const hindrance = sending.size ? "Wait for the upload." : isChanging() ? "These wait until the model is free." : "";
    const note = hindrance || (unnamed && `${counted(unnamed, "photo")} without a class name will wait.`);
    const words = pairs.length
      ? `${counted(pairs.length, "photo")} of ${counted(classes.size, "class")}`
      : "Give the photos a class name";
    // A name that is being typed is saved by the press itself, so the button works before there is anything to learn.
    const press = async () => {
      if (hindrance) return;
      for (const card of cards.values()) for (const row of card.rows.values()) row.saveName();
      if ((await saved()) && lesson(store.waiting).pairs.length) await startLesson();
    };
    return [
      h("div", {}, h("strong", {}, words), note && h("small.note", {}, note)),
      button("Learn", press, { kind: "primary", icon: "teach", "aria-disabled": !!hindrance }),
    ];
  }

  return { view, bar: () => canChange() && (selectionBar() || lessonBar()) };
}
