import { heading } from "../parts/controls.js";

/** @returns {PageScreen} */
export const inbox = () => ({ view: () => heading("Inbox") });
