import { heading } from "../parts/controls.js";

/** @returns {PageScreen} */
export const tryPhoto = () => ({ view: () => heading("Try") });
