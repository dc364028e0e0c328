// What the page knows, all of it from the server. Each field is replaced when it changes, and never altered, so
// comparing identities tells what is new.
import { get, Refusal } from "./api.js";
import { redraw } from "./dom.js";

export const store = {
  /** It is null until the first `refresh`, as `inbox` is, and no screen is drawn before that. */
  model: /** @type {Overview} */ (/** @type {unknown} */ (null)),
  inbox: /** @type {Inbox} */ (/** @type {unknown} */ (null)),
  /** @type {Map<string, Entry>} */
  photos: new Map(),
  /** @type {Waiting[]} */
  waiting: [],
  /** @type {Job[]} Those that run, and the last few that have ended. */
  jobs: [],
  isOffline: false,
  /** While it is offline: why, if the server answers but refuses. */
  refusal: "",
};

export const classNames = () => Object.keys(store.model.classes);
export const hasModel = () => store.model.revision !== null;
export const canChange = () => !store.model.is_read_only;
/** Whether a job is changing the model, for this browser or another. */
export const isChanging = () => store.jobs.some((job) => job.is_change && job.state === "running");
/** @param {string} kind */
export const isRunning = (kind) => store.jobs.some((job) => job.kind === kind && job.state === "running");

/** @type {Partial<ServerState>} */
let known = {};
/** @type {Promise<unknown>} */
let latest = Promise.resolve();

/** Reads from the server what has changed. Calls take turns, so that an older answer never replaces a newer one. */
export function refresh() {
  const own = latest.then(read);
  latest = own.catch(() => {});
  return own;
}

/** @returns {Promise<void>} */
async function read() {
  try {
    const state = await get("state");
    const [model, photos, inbox, waiting] = await Promise.all([
      state.stamp === known.stamp ? store.model : get("model"),
      state.photos === known.photos ? null : get("photos"),
      state.inbox === known.inbox ? store.inbox : get("inbox"),
      state.waiting === known.waiting ? store.waiting : get("waiting"),
    ]);
    // A change came in between, so the lists may be older than the model whose revision would be sent with them.
    if (model.stamp !== state.stamp) return read();
    if (JSON.stringify(state) === JSON.stringify(known)) return;
    known = state;
    Object.assign(store, { model, inbox, waiting, jobs: state.jobs, isOffline: false });
    if (photos) store.photos = new Map(photos.map((photo) => [photo.id, photo]));
    redraw();
  } catch (error) {
    known = {}; // The server that answers next may have been started otherwise.
    Object.assign(store, { isOffline: true, refusal: error instanceof Refusal && error.status ? error.message : "" });
    redraw();
    throw error;
  }
}
