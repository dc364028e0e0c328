// The hints that a motif may be a shortcut.
import { badge } from "../parts/controls.js";

const WORDS = { background: "Looks like background", border: "Keeps to the photo's edge", text: "Looks like text" };

/** @param {Look} look */
export const looksBadge = (look) => badge(WORDS[look], "warn");
