// Talking to the server, and what the page knows of the model.
import { ask, counted, el, grouped, lines, link, notice, present, progressBar, quiet } from "./elements.js";

export const state = {
  /** It is null until the first `refresh`, and no screen is drawn before that. */
  model: /** @type {Overview} */ (/** @type {unknown} */ (null)),
  /** @type {Map<string, Entry>} */
  photos: new Map(),
};
export const events = new EventTarget();

/** @type {Set<string>} */
const followed = new Set();
/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// After its token, the server sends a key in the page's address. It is kept here, since a cookie would go to every port.
const [, newKey] = location.hash.match(/^#key=([0-9a-f]+)$/) ?? [];
if (newKey) {
  localStorage.setItem(`key ${location.pathname}`, newKey);
  history.replaceState(null, "", location.pathname);
}

/**
 * The address of a route of the API, with the key if there is one.
 * @param {string} path
 */
export function apiAddress(path) {
  const key = localStorage.getItem(`key ${location.pathname}`);
  return `api/${path}${key ? `${path.includes("?") ? "&" : "?"}key=${key}` : ""}`;
}

export const classNames = () => Object.keys(state.model.classes);
/** @param {string | null} label */
export const photosOf = (label) =>
  [...state.photos.values()].filter((photo) => (label === null ? photo.label === null : photo.labels.includes(label)));
export const canChange = () => !state.model.is_read_only;

/**
 * Sends a request: a GET, or a POST if there is a body. A refusal becomes an error with the server's reason.
 * @param {string} path
 * @param {object | null} [body]
 */
export async function request(path, body, method = body ? "POST" : "GET") {
  const headers = { "Content-Type": "application/json" };
  const options = body instanceof FormData ? { body } : body && { body: JSON.stringify(body), headers };
  const response = await fetch(apiAddress(path), { method, ...options }).catch(() => {
    throw new Error("The server cannot be reached. Start mucil serve again; the model is as it was last saved.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server answered ${response.status}. Its log may say why.`);
}

/** @type {<Path extends keyof Gets>(path: Path) => Promise<Gets[Path]>} */
export const get = async (path) => (await request(path)).json();
/** @type {<Path extends keyof Posts>(path: Path, body: object) => Promise<Posts[Path]>} */
export const post = async (path, body) => (await request(path, body)).json();

/** Reads the model and its photos again, and tells the screens if either has changed. */
export async function refresh() {
  const [{ running, ...model }, photos] = await Promise.all([get("model"), get("photos")]);
  const hasChanged = JSON.stringify([model, photos]) !== JSON.stringify([state.model, [...state.photos.values()]]);
  Object.assign(state, { model, photos: new Map(photos.map((photo) => [photo.id, photo])) });
  if (hasChanged) events.dispatchEvent(new Event("change"));
  for (const job of running) if (job.is_change && !followed.has(job.id)) follow(job).then(announce);
}

/**
 * Shows a job's progress until it ends. Gives the job if it is done, and else null.
 * @template {Job} Own
 * @param {Own} job
 */
async function follow(job) {
  followed.add(job.id);
  const bar = progressBar(job.title, () => request(`jobs/${job.id}`, null, "DELETE"));
  try {
    while (job.state === "running") {
      bar.show(job.progress?.message ?? "Starting…", job.progress?.done, job.progress?.total);
      await pause(200);
      job = await (await request(`jobs/${job.id}`)).json();
    }
  } finally {
    bar.remove();
  }
  if (job.state === "failed") throw new Error(present(job.error));
  if (job.state === "cancelled") notice("done", "Cancelled. Nothing has changed.");
  return job.state === "done" ? job : null;
}

/**
 * Runs a job that changes nothing, and gives its result; or null if it was cancelled.
 * @template {"sort" | "find"} Path
 * @param {Path} path
 * @param {object} body
 * @returns {Promise<Posts[Path]["result"] | null>}
 */
export async function run(path, body) {
  const job = await follow(await post(path, body));
  if (job?.warnings.length)
    notice(
      "warning",
      job.warnings.slice(0, 3).map((line) => el("p", {}, line)),
    );
  return job?.result ?? null;
}

/**
 * Changes the model, says what changed, and gives whether it did.
 * @param {"learn" | "edit" | "undo" | "redo"} path
 * @param {object} body
 */
export const change = async (path, body) => announce(await follow(await post(path, body)));

/** @param {Job<Change> | null} job */
async function announce(job) {
  if (!job) return false;
  await refresh();
  const { summary, to_review: toReview } = job.result;
  const shown = summary.length ? summary.slice(0, 4) : ["Nothing has changed."];
  notice(
    job.warnings.length ? "warning" : "done",
    [...shown, ...job.warnings.slice(0, 3)].map((line) => el("p", {}, line)),
    summary.length > 4 && quiet(link("classes", `${summary.length - 4} more, in the history`)),
    toReview && el("p", {}, link("review", `Review ${counted(toReview, "photo")}`)),
  );
  return true;
}

/**
 * Gives photos their classes, from pairs of id and class. A model that cannot choose concepts asks for them.
 * Only labels that were given by hand replace earlier corrections. In a multi-label model an id may come several times.
 * @param {[id: string, name: string][]} pairs
 */
export async function label(pairs, { isByHand = true } = {}) {
  const added = [...new Set(pairs.map(([, name]) => name))].filter((name) => !classNames().includes(name));
  let concepts = null;
  if (added.length && !state.model.can_see) {
    const boxes = added.map((name) => ({ name, box: el("textarea", { rows: 4, required: true }) }));
    const fields = boxes.map(({ name, box }) => el("label", {}, name, box));
    if (!(await ask("Describe the new classes", "Learn", quiet("Write one concept on each line."), fields)))
      return false;
    concepts = Object.fromEntries(boxes.map(({ name, box }) => [name, lines(box.value)]));
  }
  const byPhoto = [...grouped(pairs, ([id]) => id)].map(([id, own]) => {
    const names = [...new Set(own.map(([, name]) => name))];
    return [id, names.length > 1 ? names : names[0]];
  });
  return change("learn", { labels: Object.fromEntries(byPhoto), concepts, overrule: isByHand });
}

/**
 * Makes the model forget some learned photos, if that is confirmed.
 * @param {string[]} ids
 */
export async function forget(ids) {
  const warning = quiet(
    "The model is fitted again without them. Their files stay, and uploaded ones go back to the inbox.",
  );
  if (await ask(`Forget ${counted(ids.length, "photo")}?`, "Forget", warning)) await change("edit", { forget: ids });
}

/**
 * Deletes the files of some uploads, if that is confirmed.
 * @param {string[]} ids
 */
export async function deleteUploads(ids) {
  const warning = quiet("The server's copies are deleted for good. What the model has learned from them stays.");
  if (!(await ask(`Delete ${counted(ids.length, "uploaded photo")}?`, "Delete", warning))) return;
  await request("photos/delete", { ids });
  await refresh();
}

/** What the browser remembers for this model between visits. */
export const remembered = {
  /** @type {<Key extends keyof Remembered>(key: Key) => Remembered[Key]} */
  get: (key) => JSON.parse(localStorage.getItem(`${state.model.uploads_folder} ${key}`) ?? "[]"),
  /** @type {<Key extends keyof Remembered>(key: Key, value: Remembered[Key]) => void} */
  set: (key, value) => localStorage.setItem(`${state.model.uploads_folder} ${key}`, JSON.stringify(value)),
};
