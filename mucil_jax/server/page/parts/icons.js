// The page's icons, as strokes in a square of 24.
import { h } from "../core/dom.js";

const STROKES = {
  teach: "M2 9l10-5 10 5-10 5zM6 11.5V16c3 3 9 3 12 0v-4.5M22 9v6",
  try: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  review: "M5 21V4M5 5h14l-3 4.5 3 4.5H5",
  audit: "M2 12c5-9 15-9 20 0-5 9-15 9-20 0zM12 9a3 3 0 100 6 3 3 0 000-6",
  find: "M10.5 4a6.5 6.5 0 100 13 6.5 6.5 0 000-13M15.5 15.5L21 21",
  classes: "M4 4h6.5v6.5H4zM13.5 4H20v6.5h-6.5zM4 13.5h6.5V20H4zM13.5 13.5H20V20h-6.5z",
  undo: "M8 5L3 10l5 5M3 10h12a5 5 0 010 10h-3",
  redo: "M16 5l5 5-5 5M21 10H9a5 5 0 000 10h3",
  bell: "M4 17h16l-2-3v-4a6 6 0 00-12 0v4zM10 20.5h4",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  plus: "M12 5v14M5 12h14",
  back: "M19 12H5M11 6l-6 6 6 6",
  next: "M5 12h14M13 6l6 6-6 6",
  open: "M14 4h6v6M20 4l-6 6M10 20H4v-6M4 20l6-6",
  upload: "M12 16V4M7 9l5-5 5 5M4 15v5h16v-5",
  download: "M12 4v12M7 11l5 5 5-5M4 16v4h16v-4",
  folder: "M3 5h6l2 3h10v11H3z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  warning: "M12 4l10 16H2zM12 10v4M12 17h.01",
  burst: "M8 8h13v12H8zM4 16V4h13",
  spark: "M12 3l2.2 6.8L21 12l-6.8 2.2L12 21l-2.2-6.8L3 12l6.8-2.2z",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  slider: "M3 8h9M18 8h3M15 5a3 3 0 100 6 3 3 0 000-6M3 17h3M12 17h9M9 14a3 3 0 100 6 3 3 0 000-6",
};

/** @typedef {keyof typeof STROKES} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: STROKES[name] }));
