// The photo with what is chosen lit on it, and a caption that says what that is.
import { h } from "../core/dom.js";
import { percent, sentence, spoken } from "../core/words.js";
import { button } from "../parts/controls.js";
import { framed } from "../parts/marks.js";
import { conceptMap, labelBoxes, votes } from "./overlay.js";
import { sides } from "./reasons.js";

/**
 * @param {Trial} trial
 * @returns {[marks: Child, caption: string]}
 */
function lighting({ shown: { explanation, maps, size }, lit }) {
  const { answer, evidence } = explanation;
  if (typeof lit === "string") {
    const map = maps[lit];
    const words =
      map?.seen === null ? "what raises its score is lit" : map?.seen ? "seen where it is lit" : "not seen here";
    return [map && conceptMap(map), `${sentence(lit)}: ${words}.`];
  }
  if (!evidence.length) return [null, Object.values(maps).some(Boolean) ? "Press a concept to see where it is." : ""];
  if (!lit && answer.labels.length > 1 && answer.status !== "unfamiliar") {
    return [labelBoxes(answer.labels, size), "Each box is a class's strongest region, and not the thing's outline."];
  }
  const chosen = lit ?? evidence;
  const side = sides(explanation).find(({ reasons }) => reasons.includes([chosen].flat()[0]));
  const name = spoken(side?.label ?? answer.label);
  const caption = Array.isArray(chosen)
    ? `The lit regions voted for ${name}. Press a reason to see it alone.`
    : `${sentence(chosen.title)}: ${percent(chosen.share)} of the votes for ${name}.`;
  // Under "No known class", a bare 95% would read as the class's probability.
  const hasShares = answer.status !== "unfamiliar" || lit !== null;
  return [votes(chosen, size, { isRival: !!side?.isRival, hasShares }), caption];
}

/** @param {Trial} trial */
export function picture(trial) {
  const [marks, caption] = lighting(trial);
  const toggle = () => {
    trial.isBare = !trial.isBare;
  };
  const bare = marks && button("Plain photo", toggle, { kind: "ghost", class: "small", "aria-pressed": trial.isBare });
  return h(
    "figure.stack.tight",
    {},
    framed(trial.shown.picture, {}, !trial.isBare && marks),
    h("figcaption", {}, h("small", { role: "status" }, caption), bare),
  );
}
