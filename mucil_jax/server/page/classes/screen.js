import { heading } from "../parts/controls.js";

/** @returns {PageScreen} */
export const classes = () => ({ view: () => heading("Classes") });
