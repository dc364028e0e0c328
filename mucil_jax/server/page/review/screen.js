import { heading } from "../parts/controls.js";

/** @returns {PageScreen} */
export const review = () => ({ view: () => heading("Review") });
