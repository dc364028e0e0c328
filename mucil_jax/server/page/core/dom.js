// Describing what the page should show, and changing only what differs. Elements that stay keep their focus, scroll
// and typed text. Text only ever becomes text nodes, so a name cannot act as markup.

const SVG_TAGS = new Set(["svg", "g", "path", "circle", "rect", "line", "polyline", "text"]);
// The user changes these, so they are compared with the element and not with its last description.
const LIVE = new Set(["value", "checked"]);

/** @type {WeakMap<Node, View>} */
const views = new WeakMap();
/** @type {(() => void)[]} */
const painters = [];
/** @type {Promise<void> | null} */
let painting = null;

/**
 * Describes an element by "tag.class.class", its properties and its children.
 * @template {string} Description
 * @param {Description} description
 * @param {Properties<ElementOf<Description>>} [properties]
 * @param {...Child} children
 * @returns {View}
 */
export function h(description, properties, ...children) {
  const [tag, ...classes] = description.split(".");
  const { key, class: more, ...rest } = /** @type {View["properties"]} */ (properties ?? {});
  const names = [...classes, more].filter(Boolean).join(" ");
  return { tag, key, properties: { ...rest, class: names || null }, children };
}

/**
 * Makes an element's children match a description. A child with a `key` keeps its element wherever it moves. One
 * without keeps it while it has the same position, in which a child that is left out counts too.
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  const old = new Map([...parent.childNodes].map((node) => [views.get(node)?.key, node]));
  const nodes = flattened(children).map((view) => {
    if (view instanceof Node) return view;
    const node = old.get(view.key);
    old.delete(view.key);
    return update(node && views.get(node)?.tag === view.tag ? node : create(view.tag), view);
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) discard(node);
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Draws the page again, once however often it is asked. That happens by itself after every event handler. */
export function redraw() {
  painting ??= Promise.resolve().then(() => {
    painting = null;
    for (const paint of painters) paint();
  });
  return painting;
}

/** @param {() => void} paint */
export const onRedraw = (paint) => painters.push(paint);

/**
 * Returns a value that has to be there, and throws if it is not.
 * @template Value
 * @param {Value | null | undefined} value
 */
export function present(value) {
  if (value === null || value === undefined) throw new Error("The page has lost track of the model. Load it again.");
  return value;
}

/** @param {string} id */
export const byId = (id) => present(document.getElementById(id));

/** @type {(child: Child, position?: string) => (View | Node)[]} */
function flattened(child, position = "") {
  if (Array.isArray(child)) return child.flatMap((it, at) => flattened(it, `${position}.${at}`));
  if (typeof child === "string") return child ? [{ tag: "", key: position, properties: {}, children: child }] : [];
  if (!child || typeof child !== "object") return [];
  if (child instanceof Node) return [child];
  return [{ ...child, key: child.key === undefined ? `${position} ${child.tag}` : `#${child.key}` }];
}

/** @param {string} tag */
function create(tag) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

/** @type {(node: Node, view: View) => Node} */
function update(node, view) {
  const before = views.get(node)?.properties ?? {};
  views.set(node, view);
  if (!(node instanceof HTMLElement || node instanceof SVGElement)) {
    if (node.nodeValue !== view.children) node.nodeValue = String(view.children);
    return node;
  }
  patch(node, view.children);
  const { ref, ...properties } = view.properties;
  for (const name in { ...before, ...properties }) {
    const current = LIVE.has(name) ? Reflect.get(node, name) : before[name];
    if (name !== "ref" && properties[name] !== current) assign(node, name, properties[name], before[name]);
  }
  ref?.(node);
  return node;
}

/** @type {(element: HTMLElement | SVGElement, name: string, value: any, before: any) => void} */
function assign(element, name, value, before) {
  if (name.startsWith("on")) element.addEventListener(name.slice(2), handle);
  else if (name === "style") {
    for (const key in { ...before, ...value }) element.style.setProperty(key, value?.[key] ?? null);
  } else if (element instanceof SVGElement || name.includes("-") || name === "class" || name === "role") {
    if (value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  } else if (value === null || value === undefined) element.removeAttribute(name);
  else Reflect.set(element, name, value);
}

/**
 * Calls an element's present handler. While the promise from a click is pending, the element takes no other click.
 * @param {Event} event
 */
async function handle(event) {
  const element = /** @type {Element} */ (event.currentTarget);
  const isPress = event.type === "click" || event.type === "submit";
  if (isPress && element.hasAttribute("aria-busy")) return event.preventDefault();
  const result = views.get(element)?.properties[`on${event.type}`]?.(event);
  redraw();
  if (!(result instanceof Promise)) return;
  if (isPress) element.setAttribute("aria-busy", "true");
  try {
    await result;
  } finally {
    if (isPress) element.removeAttribute("aria-busy");
    redraw();
  }
}

/**
 * Takes a node out, and stops the pictures in it that are still loading.
 * @param {ChildNode} node
 */
function discard(node) {
  if (node instanceof Element && views.has(node)) {
    for (const picture of node.querySelectorAll("img")) if (!picture.complete) picture.removeAttribute("src");
  }
  node.remove();
}
