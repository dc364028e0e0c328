// The view in which boxes are drawn around what the model should ignore.
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { Draft } from "../core/drafts.js";
import { grouped, memo } from "../core/lists.js";
import { addressOf, go } from "../core/router.js";
import { isChanging, store } from "../core/store.js";
import { counted, naturally, spoken } from "../core/words.js";
import { button, empty, heading, quiet } from "../parts/controls.js";
import { filmstrip, photoButtons } from "../parts/filmstrip.js";
import { icon } from "../parts/icons.js";
import { BoxEditor } from "./boxes.js";

const INBOX = "";

const byClass = memo((/** @type {typeof store.photos} */ photos) =>
  grouped(photos.keys(), (id) => photos.get(id)?.label ?? INBOX),
);

/** @param {string} id */
const choose = (id) => go("audit", `box/${id}`, { replace: true });

export function boxing() {
  const draft = new Draft("boxes_ignored", /** @type {Record<string, Edges[]>} */ ({}));
  const editor = new BoxEditor();
  const drawn = () => Object.entries(draft.value).filter(([id, boxes]) => boxes.length && store.photos.has(id));

  async function ignore() {
    const rows = await Promise.all(
      drawn().map(async ([photo, boxes]) => {
        const [width, height] = await get(`photos/${photo}/size`);
        return boxes.map((it) => ({
          photo,
          left: it[0] * width,
          top: it[1] * height,
          right: it[2] * width,
          bottom: it[3] * height,
        }));
      }),
    );
    await draft.send({ ignore_boxes: rows.flat() });
  }

  /** @param {string} wanted A photo's id. Any other text stands for the first photo. */
  function view(wanted) {
    const back = h("a.button", { href: addressOf("audit") }, icon("back"), "All motifs");
    const top = heading(
      "Box what should not count",
      "A ruler, a date stamp, a label: anything that is not the subject.",
      back,
    );
    const classes = byClass(store.photos);
    const entry = store.photos.get(wanted) ?? [...store.photos.values()][0];
    if (!entry)
      return [top, empty("try", "There is no photo to draw on", "Add some in the Inbox. They need not be learned.")];
    const label = entry.label ?? INBOX;
    const marked = drawn().map(([id]) => id);
    const strip = { current: entry.id, choose, marked };
    /** @param {Edges[]} boxes */
    const save = (boxes) => {
      draft.value = { ...draft.value, [entry.id]: boxes };
    };
    const options = [...classes.keys()]
      .sort(naturally)
      .map((value) => h("option", { value }, value === INBOX ? "Not learned" : spoken(value)));
    const picker = h(
      "select",
      { value: label, onchange: ({ currentTarget }) => choose(classes.get(currentTarget.value)?.[0] ?? "") },
      options,
    );
    const steps = [
      "Drag a box closely around the thing.",
      "Do that in about five photos, where it looks or lies a little differently.",
      "Regions like it then lose their votes, wherever they are.",
    ];
    return [
      top,
      h(
        "div.easel",
        {},
        h(
          "section.card.stack.tight",
          {},
          editor.view(entry.id, draft.value[entry.id] ?? [], save),
          filmstrip(classes.get(label) ?? [], strip),
        ),
        h(
          "section.card.stack",
          {},
          h(
            "ol.how-to",
            {},
            steps.map((it) => h("li", {}, it)),
          ),
          h("label.stack.tight", {}, h("span.eyebrow", {}, "Photos of"), picker),
          button("Add a box", () => editor.add(), { id: "add-box", icon: "plus" }),
          h(
            "p.key-hint",
            {},
            "Arrows move a box, ",
            h("kbd", {}, "Shift"),
            " and arrows size it, and ",
            h("kbd", {}, "Delete"),
            " removes it.",
          ),
          marked.length && h("div.stack.tight", {}, h("p.eyebrow", {}, "With boxes"), photoButtons(marked, strip)),
        ),
      ),
    ];
  }

  function bar() {
    const count = drawn().flatMap(([, boxes]) => boxes).length;
    if (!count) return quiet("No box yet.");
    const send = button("Ignore what is boxed", ignore, {
      kind: "primary",
      "aria-disabled": isChanging(),
    });
    const words = `${count} ${count === 1 ? "box" : "boxes"} in ${counted(drawn().length, "photo")}`;
    return [
      h("strong", { role: "status" }, words),
      h(
        "div.row",
        {},
        button("Clear", () => draft.clear(), { kind: "ghost" }),
        send,
      ),
    ];
  }

  return { view, bar, settle: () => draft.settle() };
}
