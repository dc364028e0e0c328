// The cards for what is on disk: the exported model, and the uploaded photos.
import { request } from "../core/api.js";
import { deleteUploads } from "../core/changes.js";
import { h } from "../core/dom.js";
import { canChange, store } from "../core/store.js";
import { counted } from "../core/words.js";
import { button, caution, quiet } from "../parts/controls.js";
import { startTask } from "../parts/jobbar.js";

const FILE_KEPT_MILLISECONDS = 60000;

/**
 * Fetches the model before saving it, so that the wait has a bar and a refusal has its reason.
 * @param {boolean} isSmall
 */
async function download(isSmall) {
  const stopper = new AbortController();
  const task = startTask("Exporting", () => stopper.abort());
  try {
    const href = URL.createObjectURL(
      await (await request(`export?int8=${isSmall}`, { signal: stopper.signal })).blob(),
    );
    const name = `${store.model.name}${isSmall ? "-int8" : ""}.onnx`;
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), FILE_KEPT_MILLISECONDS);
  } catch (error) {
    if (!stopper.signal.aborted) throw error;
  } finally {
    task.end();
  }
}

/** @param {string} text */
const code = (text) => h("code", {}, text);

export const exportCard = () =>
  h(
    "section.card.stack",
    {},
    h(
      "div",
      {},
      h("h2", {}, "Export"),
      quiet("One ONNX file, which runs without Python. The small one has 8-bit weights."),
    ),
    store.model.takes_second_look &&
      caution("The file takes no second look, so it may miss small things that this model finds."),
    h(
      "div.row",
      {},
      button("Download the model", () => download(false), { icon: "download" }),
      button("Download a small one", () => download(true), { icon: "download" }),
    ),
    h(
      "details",
      {},
      h("summary", {}, "Run it in a browser, with no server"),
      h(
        "ol.steps",
        {},
        h("li", {}, "In mucil's source, go to ", code("examples/browser"), "."),
        h("li", {}, "Run ", code("npm install"), " and ", code("npm start"), "."),
        h("li", {}, "On the page that opens, choose the file and a photo. Neither is uploaded."),
      ),
    ),
  );

export function uploadsCard() {
  const ids = [...store.photos.values()].filter((it) => it.is_upload).map(({ id }) => id);
  const note = quiet(
    "Photos go only to the machine that serves this page. It keeps them in ",
    code(store.model.uploads_folder),
    ".",
  );
  const remove = button(`Delete ${counted(ids.length, "upload")}`, () => deleteUploads(ids), {
    kind: "danger",
    icon: "trash",
  });
  return h(
    "section.card.stack",
    {},
    h("div", {}, h("h2", {}, counted(ids.length, "uploaded photo")), note),
    h("div.row", {}, canChange() && ids.length && remove),
  );
}
