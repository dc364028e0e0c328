// Talking to the server.

// After its token, the server sends a key in the page's address. It is kept here, since a cookie would go to every port.
const [, newKey] = location.hash.match(/^#key=([0-9a-f]+)$/) ?? [];
if (newKey) {
  localStorage.setItem(`key ${location.pathname}`, newKey);
  history.replaceState(null, "", location.pathname);
}

/** A request that did not work, with a reason for people. `status` is 0 if there was no answer. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status
   * @param {{since?: string[]}} fields The rest of the answer.
   */
  constructor(message, status, fields = {}) {
    super(message);
    this.status = status;
    this.fields = fields;
  }
}

/**
 * The address of a route of the API, with the key if there is one.
 * @param {string} path
 */
export function apiAddress(path) {
  const key = localStorage.getItem(`key ${location.pathname}`);
  return `api/${path}${key ? `${path.includes("?") ? "&" : "?"}key=${key}` : ""}`;
}

/**
 * Sends a request: a GET, or a POST if there is a body. Throws a `Refusal` unless it works.
 * @param {string} path
 * @param {{body?: object, method?: string, headers?: Record<string, string>, signal?: AbortSignal}} options
 */
export async function request(path, { body, method = body ? "POST" : "GET", headers = {}, signal } = {}) {
  const content =
    body && !(body instanceof FormData)
      ? { body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } }
      : { body, headers };
  const response = await fetch(apiAddress(path), { method, signal, ...content }).catch((error) => {
    throw signal?.aborted ? error : new Refusal("The server cannot be reached. Is mucil serve still running?", 0);
  });
  if (response.ok) return response;
  const { detail, ...fields } = await response.json().catch(() => ({}));
  const reason = typeof detail === "string" ? detail : `The server answered ${response.status}. Its log may say why.`;
  throw new Refusal(reason, response.status, fields);
}

/** @type {<Path extends keyof Gets>(path: Path) => Promise<Gets[Path]>} */
export const get = async (path) => (await request(path)).json();

/** @type {<Path extends keyof Posts>(path: Path, body: object, signal?: AbortSignal) => Promise<Posts[Path]>} */
export const post = async (path, body, signal) => (await request(path, { body, signal })).json();
