// The dialog from which the inbox's results are downloaded.
import { apiAddress } from "../core/api.js";
import { h } from "../core/dom.js";
import { canChange } from "../core/store.js";
import { quiet } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";

const RESULTS = [
  ["results.csv", "Table", "A CSV file with each photo's path, class and probability."],
  ["results.zip", "Folders", "A zip of the photos, in a folder for each class."],
  [
    "sidecars.zip",
    "Sidecars",
    "A zip of XMP files, which photo managers read as keywords. Unpack it apart from any that you have.",
  ],
];

export function offerResults() {
  // A read-only server gives out no files, since those may say where they were taken.
  const links = RESULTS.slice(0, canChange() ? undefined : 1).map(([path, title, note]) =>
    h(
      "a.button.result",
      { href: apiAddress(path), download: "" },
      icon("download"),
      h("span.stack", {}, h("strong", {}, title), h("small", {}, note)),
    ),
  );
  const note = quiet("Photos keep your own paths. Your labels are marked apart from the model's guesses.");
  return ask("Download the results", null, [note, h("div.stack.tight", {}, links)]);
}
