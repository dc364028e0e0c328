// The screen that explains one photo, and lets its concepts be switched.
import { dropZone } from "./dropping.js";
import { button, el, empty, fill, heading, meter, percent, present, quiet, ring } from "./elements.js";
import { places, reasonRow } from "./evidence.js";
import { thumbnail } from "./grid.js";
import { post, state } from "./model.js";

const SUGGESTED = 12;
const VERDICTS = { ok: "Confident", uncertain: "Uncertain", unfamiliar: "Unfamiliar" };

/** @type {File | null} */
let dropped = null;

/**
 * Darkens the photo where a map is low. A concept that is not seen leaves it all dark.
 * @param {ConceptMap} map
 */
function shade({ heat, box: [left, top, right, bottom], seen: isSeen }) {
  const values = heat.flat();
  const peak = Math.max(...values, isSeen === null ? 1e-9 : 1.3);
  const pixels = new ImageData(heat.length, heat.length);
  values.forEach((value, at) => {
    const light = isSeen === false ? 0 : Math.min(1, Math.max(0, (value / peak - 0.6) / 0.3));
    pixels.data[4 * at + 3] = 175 * (1 - light);
  });
  const canvas = el("canvas.shade", { width: heat.length, height: heat.length });
  present(canvas.getContext("2d")).putImageData(pixels, 0, 0);
  const sides = { left, top, width: right - left, height: bottom - top };
  for (const [side, share] of Object.entries(sides)) canvas.style.setProperty(side, `${100 * share}%`);
  const at = values.indexOf(Math.max(...values));
  const [x, y] = [at % heat.length, Math.floor(at / heat.length)].map((it) => (it + 0.5) / heat.length);
  return [canvas, isSeen && ring(left + x * sides.width, top + y * sides.height)];
}

/** @param {Record<string, number>} classes */
const ranking = (classes) =>
  Object.entries(classes)
    .sort((a, b) => b[1] - a[1])
    .map(([name, share], at) =>
      el("div.rank", {}, el(at ? "span" : "h2", {}, name), meter(share), el("span", {}, percent(share))),
    );

/**
 * @param {Shown} shown
 * @param {(switched: [concept: string, side: string][]) => Promise<Shown>} explain
 */
function explained({ explanation, picture, size, maps, nearest, crops }, explain) {
  const canSee = explanation.seen !== null;
  const { evidence, runner_up_evidence: rivals } = explanation;
  const own = new Set(state.model.classes[explanation.answer.label]);
  const [overlay, caption, verdict] = [el("div"), el("figcaption.quiet"), el("div.verdict", { role: "status" })];
  /** @type {Map<string, string>} */
  const switched = new Map();
  let asked = 0;

  /** @param {Record<string, number> | null} after */
  const showVerdict = (after) => {
    const { status, label } = explanation.answer;
    const note = after
      ? quiet(`With your switches. Without them it is ${label}.`)
      : el(`span.badge.${status}`, {}, VERDICTS[status]);
    fill(verdict, ranking(after ?? explanation.before), note);
  };
  /** @param {string} concept */
  const stateOf = (concept) =>
    !canSee ? "typical" : maps[concept]?.seen ? "seen" : own.has(concept) ? "not seen" : "of another class";
  /** @param {string | Evidence | null} chosen */
  const show = (chosen) => {
    for (const [key, it] of choices) it.setAttribute("aria-pressed", String(key === chosen));
    if (typeof chosen === "string" || !evidence.length) return showConcept(typeof chosen === "string" ? chosen : null);
    fill(overlay, places(chosen ? [chosen] : evidence, size));
    const { label, runner_up: rival } = explanation.answer;
    const side = chosen && rivals.includes(chosen) ? rival : label;
    fill(caption, chosen ? `${chosen.title}: ${percent(chosen.share)} of the votes` : "The votes", ` for ${side}`);
  };
  /** @param {string | null} concept */
  const showConcept = (concept) => {
    const map = concept === null ? null : maps[concept];
    const isSeen = map?.seen;
    fill(overlay, map && shade(map));
    const words = !map
      ? "this model has no maps"
      : isSeen === null
        ? "what raises its score"
        : isSeen
          ? "seen where the photo is lit"
          : "not seen in this photo";
    fill(caption, concept ? `${concept}: ${words}` : "Choose a concept to see where it is.");
  };
  /** @type {Map<string | Evidence, HTMLButtonElement>} */
  const choices = new Map();
  /** @param {string | Evidence} key */
  const choice = (key) => {
    const press = () => show(made.getAttribute("aria-pressed") === "true" ? null : key);
    const made = button(typeof key === "string" ? key : key.title, press, "concept");
    choices.set(key, made);
    return made;
  };
  /** @param {string} concept */
  const switches = (concept) => {
    const pair = ["on", "off"].map((side) => {
      const press = async () => {
        if (switched.get(concept) === side) switched.delete(concept);
        else switched.set(concept, side);
        for (const it of pair) it.setAttribute("aria-pressed", String(it.value === switched.get(concept)));
        const turn = ++asked;
        const after = switched.size ? (await explain([...switched])).explanation.after : null;
        if (turn === asked) showVerdict(after);
      };
      return el(
        "button",
        { value: side, "aria-pressed": false, "aria-label": `Switch ${concept} ${side}`, onclick: press },
        side,
      );
    });
    return el("span.switch", {}, pair);
  };
  const titles = {
    seen: "Seen here",
    "not seen": "Typical of the class, but not seen here",
    typical: "Typical of the likely classes",
    "of another class": "Of other classes, and not seen here",
  };
  /** @type {(name: string) => Evidence | undefined} */
  const firstNamed = (name) => [...evidence, ...rivals].find((it) => it.name === name);
  const groups = Object.entries(titles).map(([kind, title]) => {
    const rows = Object.keys(maps).filter((concept) => stateOf(concept) === kind && !firstNamed(concept));
    return (
      rows.length && [
        el("h3", {}, title),
        rows.map((concept) => el("div.concept-row", {}, choice(concept), switches(concept))),
      ]
    );
  });
  /** @type {(title: string, reasons: Evidence[]) => Child} */
  const listed = (title, reasons) =>
    reasons.length && [
      el("h3", {}, title),
      reasons.map((it) => {
        const pair = it.name && firstNamed(it.name) === it && switches(it.name);
        return reasonRow(it, [choice(it), pair], crops[it.motif]);
      }),
    ];
  const reasons = listed(`Evidence for ${explanation.answer.label}`, evidence);
  const rivalsReasons = listed(`For ${explanation.answer.runner_up}, as shares of its own votes`, rivals);
  const caveats = explanation.caveats.map((it) => el("p.caveat", {}, it));
  const neighbours = explanation.nearest.map((it, at) =>
    el(
      "a.tile",
      { href: `#try/${nearest[at] ?? ""}` },
      el("div.square", {}, thumbnail(nearest[at])),
      el("small", {}, it.label),
    ),
  );

  showVerdict(null);
  const firstSeen = Object.keys(maps).find((concept) => maps[concept]?.seen && own.has(concept));
  show(evidence.length ? null : (firstSeen ?? null));
  const image = el("img", { src: picture, alt: "The photo" });
  image.onload = () => photo.style.setProperty("--shape", String(image.naturalWidth / image.naturalHeight));
  const photo = el("figure", {}, el("div.frame", {}, image, overlay), caption);
  const hint = quiet("Switch a concept on or off to see what the class becomes.");
  return el(
    "div.explanation",
    {},
    photo,
    el(
      "section.card",
      {},
      verdict,
      evidence.length ? [reasons, caveats, rivalsReasons, groups, hint] : [groups, hint, caveats],
    ),
    neighbours.length && el("div", {}, el("h3", {}, "Nearest learned photos"), el("div.nearest", {}, neighbours)),
  );
}

/** @param {HTMLElement} screen */
export async function tryPhoto(screen, id = "") {
  const result = el("div");
  /** @param {Dropped[]} photos */
  const take = ([{ file }]) => {
    dropped = file;
    if (id) location.hash = "try";
    else tryPhoto(screen);
  };
  const zone = dropZone("Drop a photo here", "It is explained, and not kept.", take, { many: false });
  fill(screen, heading("Try a photo", "See its class, the evidence for that, and where it lies."), zone, result);
  if (!id && !dropped) {
    const photos = [...state.photos.values()].sort(
      (a, b) => Number(!!a.label) - Number(!!b.label) || a.id.localeCompare(b.id),
    );
    const tiles = photos
      .slice(0, SUGGESTED)
      .map((it) => el("a.tile", { href: `#try/${it.id}` }, el("div.square", {}, thumbnail(it.id))));
    return fill(result, tiles.length && [el("h3", {}, "Or pick one"), el("div.grid", {}, tiles)]);
  }
  /** @param {[concept: string, side: string][]} switched */
  const explain = (switched) => {
    const body = new FormData();
    if (id) body.append("photo", id);
    else body.append("image", present(dropped));
    for (const [concept, side] of switched) body.append(side, concept);
    return post("explain", body);
  };
  fill(result, empty("Looking…"));
  fill(
    result,
    await explain([]).then(
      (it) => explained(it, explain),
      (error) => empty("That photo cannot be explained", error.message),
    ),
  );
}
