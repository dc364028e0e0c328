// The form that names a new group. The server keeps what is typed, for a reload and for other browsers.
import { request } from "../core/api.js";
import { learn } from "../core/changes.js";
import { run } from "../core/jobs.js";
import { store } from "../core/store.js";
import { counted, lines, spoken } from "../core/words.js";
import { ClassBox, knownClass } from "../parts/classbox.js";
import { button, form } from "../parts/controls.js";
import { askText } from "../parts/dialog.js";

/** @type {Map<string, {box: ClassBox, isTyped: boolean}>} By the groups' keys. */
const fields = new Map();
/** @type {Promise<unknown>} Names are saved in turn, so that the last one typed is the one that stays. */
let saving = Promise.resolve();

/** @param {InboxGroup} group */
function boxOf({ key, name, suggested }) {
  const save = () => {
    field.isTyped = true;
    const path = `inbox/groups/${encodeURIComponent(key)}`;
    // If that fails, the name is still in the field.
    saving = saving.then(() => request(path, { method: "PUT", body: { name: field.box.text } })).catch(() => {});
  };
  /** @type {{box: ClassBox, isTyped: boolean}} */
  const field = fields.get(key) ?? { box: new ClassBox({ label: "Name this group", oninput: save }), isTyped: false };
  fields.set(key, field);
  if (!field.isTyped) field.box.text = name || suggested || "";
  return field.box;
}

async function suggest() {
  const note =
    "Write some names that may fit, one on each line. The inbox is sorted again, and each new group gets the best.";
  const value = store.inbox.names.join("\n");
  const text = await askText("Suggest names", "Sort", { label: "Names", note, value, rows: 6, required: false });
  if (text !== null) await run("sort", { names: lines(text) });
}

/**
 * @param {InboxGroup} group
 * @param {string[]} ids Of its photos that are still to be learned.
 */
export function naming(group, ids) {
  const box = boxOf(group);
  const known = knownClass(box.text.trim());
  const photos = counted(ids.length, "photo");
  const submit = () => {
    const name = knownClass(box.text.trim()) ?? box.text.trim();
    return name ? learn(ids.map((id) => [id, [name]])) : box.focus();
  };
  return [
    form(known ? `Add ${photos} to ${spoken(known)}` : `Learn ${photos} as a new class`, submit, box.view()),
    store.model.can_see && button("Suggest names", suggest, { kind: "ghost", icon: "spark" }),
  ];
}
