// The screen with the score, the classes, the history and the exported model; or with one class.
import { h, present } from "../core/dom.js";
import { memo } from "../core/lists.js";
import { addressOf } from "../core/router.js";
import { canChange, store } from "../core/store.js";
import { counted, naturally, spoken } from "../core/words.js";
import { button, field, heading, meter, quiet } from "../parts/controls.js";
import { square } from "../parts/photo.js";
import { release } from "./edits.js";
import { exportCard, uploadsCard } from "./files.js";
import { historyCard } from "./history.js";
import { classPage } from "./one.js";
import { recalled, scoreCard } from "./score.js";

const PICTURES = 3;
const FEW_CLASSES = 12;

/**
 * Each class's learned photos, by name. A multi-label model may also have some under "no class".
 * @param {Overview["classes"]} classes
 * @param {Map<string, Entry>} photos
 */
function byClass(classes, photos) {
  /** @type {Map<string, Entry[]>} */
  const lists = new Map(
    Object.keys(classes)
      .sort(naturally)
      .map((name) => [name, []]),
  );
  for (const photo of photos.values()) {
    if (photo.label === null) continue;
    for (const name of photo.labels.length ? photo.labels : [photo.label]) {
      if (!lists.get(name)?.push(photo)) lists.set(name, [photo]);
    }
  }
  return lists;
}

/** @type {(name: string, photos: Entry[]) => View} */
function classCard(name, photos) {
  const recall = store.model.score?.classes[name]?.recall;
  return h(
    "a.card.class",
    { key: name, href: addressOf("classes", name) },
    h(
      "span.strip",
      {},
      photos.slice(0, PICTURES).map(({ id }) => square(id)),
    ),
    h("h3", {}, spoken(name)),
    h(
      "small.row.apart",
      {},
      h("span", {}, counted(photos.length, "photo")),
      recall != null && h("span", {}, recalled(recall)),
    ),
    recall != null && meter(recall),
  );
}

/** @returns {PageScreen} */
export function classes() {
  const lists = memo(byClass);
  const photosByClass = () => lists(store.model.classes, store.photos);
  const one = classPage(photosByClass);
  const history = historyCard();
  let sought = "";

  function cards() {
    const all = [...photosByClass()];
    const shown = all.filter(([name]) => spoken(name).toLowerCase().includes(spoken(sought).trim().toLowerCase()));
    const search = field("Find a class", {
      type: "search",
      value: sought,
      oninput: ({ currentTarget }) => {
        sought = currentTarget.value;
      },
    });
    const tools = [
      (all.length > FEW_CLASSES || sought) && search,
      canChange() && button("Free a former name", release, { kind: "ghost" }),
    ];
    return h(
      "section.stack",
      {},
      h(
        "div.row.apart",
        {},
        h("h2", {}, counted(Object.keys(store.model.classes).length, "class")),
        h("div.row", {}, tools),
      ),
      shown.length
        ? h(
            "div.class-cards",
            {},
            shown.map((it) => classCard(...it)),
          )
        : quiet("No class has that in its name."),
    );
  }

  const overview = () => [
    heading("Classes", [
      "What the model knows, and how well. Programs can use it through ",
      h("a", { href: "docs" }, "the HTTP API"),
      ".",
    ]),
    scoreCard(present(store.model.score)),
    cards(),
    history(),
    h("div.halves", {}, exportCard(), uploadsCard()),
  ];

  return {
    // The overview stays in the page, so that Back finds the card that was focused.
    view: (name) => [h("div.stack", { hidden: !!name }, overview()), name && h("div.stack", {}, one.view(name))],
    bar: (name) => name && one.bar(name),
  };
}
