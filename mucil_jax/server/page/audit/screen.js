import { heading } from "../parts/controls.js";

/** @returns {PageScreen} */
export const audit = () => ({ view: () => heading("Audit") });
