// Watching the server's jobs, whoever started them, and telling how each has ended.
import { link } from "../parts/controls.js";
import { isAsking } from "../parts/dialog.js";
import { notice, wasTold } from "../parts/notices.js";
import { request } from "./api.js";
import { isChanging, refresh, store } from "./store.js";
import { counted, spokenText } from "./words.js";

const IDLE_MILLISECONDS = 1500;
const BUSY_MILLISECONDS = 250;
const STORAGE_KEY = `jobs ${location.pathname}`;

/** @type {Set<string>} Jobs whose end is yet to be told. The tab keeps them, since one may end during a reload. */
const untold = new Set(JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]"));
/** @type {Map<string, (job: Job | null) => void>} */
const followers = new Map();
/** @type {{jobs: Set<string>, revision: number | null} | null} */
let seen = null;
let timer = 0;

/** Reads the server's state, and tells what has happened since the last time. */
export async function catchUp({ isExplained = false } = {}) {
  const followed = [...followers.keys()];
  await refresh();
  const { jobs, model } = store;
  for (const job of jobs) if (job.state === "running" || (seen && !seen.jobs.has(job.id))) untold.add(job.id);
  const ended = jobs.filter((job) => job.state !== "running" && untold.delete(job.id));
  const isFromOutside = seen && seen.revision !== model.revision && !isChanging() && !ended.some((it) => it.is_change);
  if (isFromOutside && !isExplained) notice("done", "The model was changed elsewhere, and this view is up to date.");
  seen = { jobs: new Set(jobs.map((job) => job.id)), revision: isChanging() && seen ? seen.revision : model.revision };
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...untold]));
  for (const id of followed) if (!seen.jobs.has(id)) settle(id, null);
  await Promise.all(ended.map((job) => tell(job, isExplained)));
}

/** @type {(id: string, job: Job | null) => void} */
function settle(id, job) {
  followers.get(id)?.(job);
  followers.delete(id);
}

/** @type {(ended: Job, isExplained: boolean) => Promise<void>} */
async function tell(ended, isExplained) {
  const isOwn = followers.has(ended.id);
  const isDone = ended.state === "done";
  /** @type {Job<Change | null> | null} */
  const job = isDone && (isOwn || ended.kind === "learn") ? await withResult(ended.id).catch(() => null) : null;
  settle(ended.id, job);
  if (isExplained && !isOwn) return;
  // Most warnings hold for every lesson. But if a change has done nothing, they are the reason.
  const warnings = ended.warnings.filter((line) => !wasTold(line) || (ended.is_change && !ended.summary.length));
  if (warnings.length) notice("warning", warnings);
  if (ended.state === "cancelled") notice("done", "Cancelled. Nothing has changed.");
  else if (!isDone) notice("error", ended.error ?? `${ended.title} did not finish.`);
  else if (ended.is_change) {
    const { summary = ended.summary, to_review: count } = job?.result ?? {};
    const review = count && link("review", `Review ${counted(count, "photo")}`);
    notice("done", summary.length ? summary.map(spokenText) : "Nothing has changed.", review);
  }
}

/** @param {string} id */
const withResult = async (id) => (await request(`jobs/${id}`)).json();

/** Keeps the page up to date. It waits while a question is open, so that the answer holds for what was asked about. */
export async function watch() {
  const isBusy = () => followers.size > 0 || store.jobs.some((job) => job.state === "running");
  if (followers.size || !(isAsking() || (document.hidden && seen))) await catchUp().catch(() => {}); // The dock says so.
  clearTimeout(timer);
  timer = setTimeout(watch, isBusy() && !store.isOffline ? BUSY_MILLISECONDS : IDLE_MILLISECONDS);
}

/**
 * Waits for a job, through any restart of the server. Gives it with its result; or null if it did not succeed.
 * @template {Job} Own
 * @param {Own} job
 * @returns {Promise<Own | null>}
 */
export function follow(job) {
  untold.add(job.id);
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...untold]));
  return new Promise((resolve) => {
    followers.set(job.id, /** @type {(job: Job | null) => void} */ (resolve));
    watch();
  });
}

/**
 * Runs a job that leaves the model as it is, and gives its result; or null if it did not succeed.
 * @template {keyof Posts} Path
 * @param {Path} path
 * @param {object} body
 * @returns {Promise<(Posts[Path] extends Job<infer Result> ? Result : never) | null>}
 */
export async function run(path, body) {
  const job = await follow(await (await request(path, { body })).json());
  return job?.result ?? null;
}
