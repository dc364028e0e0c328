// The screen that lists the learned photos which deserve a second look.
import { button, counted, el, empty, fill, heading, quiet } from "./elements.js";
import { Selection } from "./grid.js";
import { forget, get, label, remembered } from "./model.js";

/** @param {HTMLElement} screen */
export async function review(screen) {
  const top = heading("Review", "Learned photos that deserve a look, the most suspect first.");
  fill(screen, top, empty("Checking each photo against the others…"));
  const suspects = await get("review");
  /** @param {Suspect} it */
  const key = (it) => `${it.id} ${it.label}`;
  /** @param {string[]} keys */
  const keep = (keys) => {
    remembered.set("kept", keys);
    draw();
  };
  const draw = () => {
    const kept = remembered.get("kept");
    const shown = suspects.filter((it) => !kept.includes(key(it)));
    /** @param {string[]} ids */
    const among = (ids) => shown.filter((it) => ids.includes(it.id));
    const selection = new Selection({
      "Take the suggestions": (ids) => label(among(ids).map((it) => [it.id, it.suggested ?? it.label])),
      "Keep as they are": (ids) => keep([...kept, ...among(ids).map(key)]),
      Forget: forget,
    });
    /** @param {Suspect} it */
    const caption = (it) => [
      el(
        "div",
        {},
        el("strong", {}, it.label),
        it.suggested && [" → ", el("strong.suggested", {}, `${it.suggested}?`)],
      ),
      el("small", { title: it.reason }, it.short_reason),
    ];
    const hidden = suspects.length - shown.length;
    fill(
      screen,
      top,
      shown.length
        ? [selection.hint, el("div.roomy", {}, selection.grid(shown, "Photos to review", caption))]
        : empty("Nothing to review", "No label looks wrong. Look again after the next lesson."),
      hidden &&
        quiet(
          `This browser hides ${counted(hidden, "photo")} that you kept. `,
          button("Show again", () => keep([])),
        ),
      selection.bar,
    );
  };
  draw();
}
