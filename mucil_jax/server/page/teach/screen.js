import { heading } from "../parts/controls.js";

/** @returns {PageScreen} */
export const teach = () => ({ view: () => heading("Teach") });
