import { heading } from "../parts/controls.js";

/** @returns {PageScreen} */
export const find = () => ({ view: () => heading("Find") });
