// Numbers and names as people read them.

/** @param {number} count */
export const number = (count) => count.toLocaleString("en");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/**
 * A class's name without its underscores.
 * @param {string} name
 */
export const spoken = (name) => name.replaceAll("_", " ").trim() || name;

/**
 * A photo's classes in one phrase.
 * @param {string[]} names
 */
export const spokenList = (names) => names.map(spoken).join(" + ") || "no class";

/**
 * One of the server's sentences, without the underscores of the classes that it quotes. Files' names keep theirs.
 * @param {string} text
 */
export const spokenText = (text) => text.replace(/'[^'./\\\s]*_[^'./\\]*'/g, spoken);

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * The lines of a text that are not blank.
 * @param {string} text
 */
export const lines = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** Sorts names as a file manager does, with 2 before 10. */
export const naturally = new Intl.Collator("en", { numeric: true }).compare;
