// The screen that answers for one photo, and shows the evidence.
import { post } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { memo } from "../core/lists.js";
import { addressOf, go } from "../core/router.js";
import { canChange, store } from "../core/store.js";
import { spoken, spokenList } from "../core/words.js";
import { button, caution, empty, heading, link, waiting } from "../parts/controls.js";
import { choosers, dropping, dropZone } from "../parts/dropping.js";
import { notice } from "../parts/notices.js";
import { fileName, square } from "../parts/photo.js";
import { picture } from "./picture.js";
import { effectCards, evidenceCards, otherConcepts } from "./reasons.js";
import { Switches } from "./switches.js";
import { verdict } from "./verdict.js";

const OFFERED = 12;
/** Stands in the address for the dropped photo, which has no id. */
const DROPPED = "yours";

/**
 * @param {string | File} photo
 * @returns {Promise<Trial>}
 */
async function trialOf(photo) {
  /** @param {Map<string, string>} switched */
  const explain = (switched) => {
    const body = new FormData();
    body.append(typeof photo === "string" ? "photo" : "image", photo);
    for (const [name, side] of switched) body.append(side, name);
    return post("explain", body);
  };
  const { stamp } = store.model;
  const shown = await explain(new Map());
  return { photo, stamp, shown, switches: new Switches(shown.explanation, explain), lit: null, isBare: false };
}

/** Those that the model has not learned come first. Ids are hashes, so their order is a fair shuffle. */
const shuffled = memo((/** @type {typeof store.photos} */ photos) =>
  [...photos.values()].sort((a, b) => Number(a.label !== null) - Number(b.label !== null) || (a.id < b.id ? -1 : 1)),
);

/** @type {(id: string | null, caption: Child) => View} */
const offer = (id, caption) => h("a.offer", { href: id && addressOf("try", id) }, square(id), caption);

/** @param {Trial} trial */
function explained(trial) {
  const { photo, shown } = trial;
  const { answer, evidence, caveats, nearest } = shown.explanation;
  const entry = typeof photo === "string" ? store.photos.get(photo) : null;
  const name = typeof photo === "string" ? entry?.paths[0] : photo.name;
  const isVoting = evidence.length > 0;
  const facts = [
    h("small.grow", {}, name, entry?.label != null && ` · learned as ${spokenList(entry.labels)}`),
    entry && isVoting && canChange() && h("small", {}, link("audit", "Box something to ignore", `box/${entry.id}`)),
  ];
  const neighbours = nearest.map((it, at) => offer(shown.nearest[at], h("span", {}, spoken(it.label))));
  // The verdict has said that a photo is unfamiliar.
  const notes = caveats.filter((it) => !it.startsWith("This photo is unlike"));
  return h(
    "div.trial",
    {},
    h(
      "section.card.stack.subject",
      { "aria-label": "The answer" },
      verdict(answer),
      picture(trial),
      h("div.row.apart", {}, facts),
    ),
    h(
      "div.stack",
      {},
      notes.length &&
        h(
          "div.stack.tight",
          {},
          notes.map((it) => caution(it)),
        ),
      h("div.sides", {}, isVoting ? evidenceCards(trial) : effectCards(trial)),
      otherConcepts(trial),
      neighbours.length &&
        h(
          "section.card.stack.tight",
          {},
          h("h3", {}, "Nearest learned photos"),
          h("div.offers-of-photos", {}, neighbours),
        ),
    ),
  );
}

/** @returns {PageScreen} */
export function tryPhoto() {
  /** @type {Trial | null} */
  let trial = null;
  /** @type {File | null} */
  let dropped = null;
  /** @type {{photo: string | File, message: string} | null} */
  let failure = null;
  let isLookingAtFile = false;
  let turn = 0;
  let firstOffered = 0;

  /** @param {string} detail */
  const photoOf = (detail) => (detail === DROPPED ? dropped : detail || null);
  /** @param {string} detail */
  const shownTrial = (detail) =>
    trial?.photo === photoOf(detail) && trial?.stamp === store.model.stamp ? trial : null;

  /** @param {string} detail */
  async function load(detail) {
    const photo = photoOf(detail);
    const own = ++turn;
    failure = null;
    if (!photo || shownTrial(detail)) return;
    try {
      const made = await trialOf(photo);
      if (own === turn) trial = made;
    } catch (error) {
      if (own === turn) failure = { photo, message: /** @type {Error} */ (error).message };
    }
  }

  /**
   * A file that cannot be explained gives one notice, and leaves the screen as it was.
   * @param {Dropped[]} photos
   */
  async function take([{ file }]) {
    isLookingAtFile = true;
    redraw();
    try {
      trial = await trialOf(file);
      dropped = file;
      turn += 1;
      go("try", DROPPED);
      scrollTo(0, 0);
    } catch (error) {
      notice("error", /** @type {Error} */ (error).message);
    } finally {
      isLookingAtFile = false;
    }
  }

  function offers() {
    const photos = shuffled(store.photos);
    if (firstOffered >= photos.length) firstOffered = 0;
    const more = () => {
      firstOffered += OFFERED;
    };
    const tiles = photos.slice(firstOffered, firstOffered + OFFERED).map(({ id }) => offer(id, fileName(id)));
    const top = h(
      "div.row.apart",
      {},
      h("h2", {}, "Or pick one"),
      photos.length > OFFERED && button("Show others", more, { kind: "ghost" }),
    );
    return tiles.length && h("section.stack.tight", {}, top, h("div.offers-of-photos", {}, tiles));
  }

  /** @param {string} detail */
  function view(detail) {
    const own = shownTrial(detail);
    const hasPhoto = !!photoOf(detail);
    const retry = button("Try again", () => load(detail));
    const contents = isLookingAtFile
      ? waiting("Looking…")
      : !hasPhoto
        ? dropZone("Drop a photo here", "It is explained, and not kept.", take, { many: false })
        : own
          ? explained(own)
          : failure
            ? empty("warning", "That photo cannot be explained", failure.message, retry)
            : waiting("Looking…");
    const top = heading(
      "Try a photo",
      !hasPhoto && "See its class, and the regions that voted for it.",
      hasPhoto && choosers(take, { many: false }),
    );
    return h("div.try.stack", hasPhoto ? dropping(take) : {}, top, contents, offers());
  }

  return { load, view, bar: (detail) => shownTrial(detail)?.switches.bar() };
}
