// The progress of slow work: the server's jobs, and this tab's own tasks.
import { request } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { store } from "../core/store.js";
import { number } from "../core/words.js";
import { button } from "./controls.js";

/** @type {Set<{id: string, title: string, progress: Job["progress"], cancel: () => unknown}>} */
const tasks = new Set();
/** @type {Set<string>} */
const cancelled = new Set();
let taskCount = 0;

// Unlike a job, a task ends with its tab.
addEventListener("beforeunload", (event) => tasks.size && event.preventDefault());

/**
 * Shows a bar for work that this tab does. Returns how to move it on, and how to take it away.
 * @param {string} title
 * @param {() => unknown} cancel
 */
export function startTask(title, cancel) {
  const task = {
    id: `task${++taskCount}`,
    title,
    progress: /** @type {Job["progress"]} */ ({ message: "", done: null, total: null }),
    cancel,
  };
  tasks.add(task);
  redraw();
  return {
    /** @type {(done: number, total: number) => void} */
    show(done, total) {
      task.progress = { message: "", done, total };
      redraw();
    },
    end() {
      tasks.delete(task);
      redraw();
    },
  };
}

/** @type {(work: Pick<Job, "id" | "title" | "progress">, cancel: () => unknown) => View} */
function bar({ id, title, progress }, cancel) {
  const { message = "Starting…", done = null, total = null } = progress ?? {};
  const step = total ? `${message} ${number(done ?? 0)} of ${number(total)}` : message;
  const stop = async () => {
    await cancel();
    cancelled.add(id);
  };
  return h(
    "div.notice.message.job",
    { key: id },
    h(
      "div.words",
      {},
      h("strong", {}, title),
      h("progress", { "aria-label": title, max: total || 1, value: total && (done ?? 0) < total ? done : null }),
      h("small", { "aria-live": "off" }, step),
    ),
    button(cancelled.has(id) ? "Cancelling…" : "Cancel", stop, { kind: "ghost", "aria-disabled": cancelled.has(id) }),
  );
}

export function jobBars() {
  if (store.isOffline) {
    const words = [
      h("strong", {}, store.refusal || "The server cannot be reached"),
      h("small", {}, "Your work is saved. Trying again…"),
    ];
    return h("div.notice.message.offline", { role: "alert" }, h("span.spinner"), h("div.words", {}, words));
  }
  const running = store.jobs.filter((job) => job.state === "running");
  return [
    [...tasks].map((task) => bar(task, task.cancel)),
    running.map((job) => bar(job, () => request(`jobs/${job.id}`, { method: "DELETE" }))),
  ];
}
