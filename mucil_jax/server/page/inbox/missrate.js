// Choosing the class to set aside, and its miss rate: a slider over the curve of what each rate sets aside.
import { change } from "../core/changes.js";
import { h } from "../core/dom.js";
import { canChange, classNames, store } from "../core/store.js";
import { counted, naturally, percent, spoken } from "../core/words.js";
import { button, caution, empty, form, quiet } from "../parts/controls.js";

const RATES = [0.001, 0.002, 0.003, 0.005, 0.007, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3];
const MARKED_RATES = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3];

/** @param {number} rate */
const written = (rate) => `${Number((100 * rate).toPrecision(2))}%`;

/**
 * The point that the model would take for a rate; none if too few photos are learned to promise it.
 * @param {SetAside} aside
 * @param {number} rate
 */
const pointFor = ({ curve }, rate) => curve.find((point) => point.miss_rate <= rate);

/** @type {(aside: SetAside, rates: number[], chosen: number) => View} */
function chart(aside, rates, chosen) {
  const x = (/** @type {number} */ at) => (100 * at) / (rates.length - 1);
  const heights = rates.map((rate) => 100 * (pointFor(aside, rate)?.set_aside ?? 0));
  const line = heights.map((height, at) => `${x(at)},${100 - height}`).join(" ");
  const svg = h(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
    h("path.rules", { d: "M0 0H100M0 50H100M0 100H100" }),
    h("path.area", { d: `M0,100 ${line} 100,100z` }),
    h("polyline.curve", { points: line }),
    h("path.cursor", { d: `M${x(chosen)} 0V100` }),
  );
  return h(
    "div.plot",
    { "aria-hidden": true },
    svg,
    h("span.dot", { style: { left: `${x(chosen)}%`, bottom: `${heights[chosen]}%` } }),
    [0, 50, 100].map((height) => h("small.y", { style: { bottom: `${height}%` } }, `${height}%`)),
    rates.map(
      (rate, at) => MARKED_RATES.includes(rate) && h("small.x", { style: { left: `${x(at)}%` } }, written(rate)),
    ),
  );
}

/** @type {(aside: SetAside, rate: number) => Child} */
function outcome(aside, rate) {
  const point = pointFor(aside, rate);
  if (!point)
    return caution(
      `Too few photos are learned to promise ${written(rate)}, so nothing is set aside. Allow more, or teach more.`,
    );
  const sorted = store.inbox.groups.filter(({ kind }) => kind !== "unsorted").flatMap(({ photos }) => photos);
  const count = sorted.filter((row) => row.aside_score > point.threshold).length;
  /** @type {(figure: string, words: string) => View} */
  const fact = (figure, words) => h("div", {}, h("strong.figures", {}, figure), quiet(words));
  return h(
    "div.facts",
    {},
    fact(percent(point.set_aside), `of held-out “${spoken(aside.label)}” photos are set aside`),
    fact(written(point.lost), "of the other held-out photos go with them"),
    fact(counted(count, "photo"), "set aside in this inbox"),
  );
}

export function missRate() {
  /** @type {number | null} Where the slider has been moved to. */
  let moved = null;
  let chosenClass = "";

  function start() {
    const names = classNames().sort(naturally);
    const likely = names.find((name) => /empty|blank|nothing/i.test(name)) ?? names[0];
    const value = names.includes(chosenClass) ? chosenClass : likely;
    const onchange = (/** @type {{currentTarget: HTMLSelectElement}} */ { currentTarget }) => {
      chosenClass = currentTarget.value;
    };
    const options = names.map((name) => h("option", { value: name }, spoken(name)));
    const menu = h("select", { "aria-label": "Class to set aside", value, onchange }, options);
    return empty(
      "slider",
      "Set aside what nobody needs to see",
      "Choose a class, such as empty frames. You then say how few of the other photos may be missed with it.",
      canChange() && form("Set aside", () => change("edit", { set_aside: value }), menu),
    );
  }

  /** @param {SetAside} aside */
  function slider(aside) {
    const rate = moved ?? aside.miss_rate;
    const rates = [...new Set([...RATES, aside.miss_rate, rate])].sort((a, b) => a - b);
    const input = h("input", {
      type: "range",
      max: String(rates.length - 1),
      value: String(rates.indexOf(rate)),
      "aria-label": "Miss rate",
      "aria-valuetext": written(rate),
      oninput: ({ currentTarget }) => {
        moved = rates[currentTarget.valueAsNumber];
      },
    });
    /** @param {object} edit */
    const save = async (edit) => {
      if (await change("edit", edit)) moved = null;
    };
    const isSaved = rate === aside.miss_rate;
    const actions = canChange() && [
      button("Set nothing aside", () => save({ set_aside: "" }), { kind: "ghost" }),
      button(
        isSaved ? `${written(rate)} is in use` : `Use ${written(rate)}`,
        () => isSaved || save({ miss_rate: rate }),
        {
          kind: "primary",
          "aria-disabled": isSaved,
        },
      ),
    ];
    const lead = `On average, at most ${written(rate)} of the other photos are set aside with “${spoken(aside.label)}”.`;
    return [
      h("div.panel-top", {}, h("div", {}, h("h2", {}, "Miss rate"), quiet(lead)), h("div.row", {}, actions)),
      h(
        "div.card.stack",
        {},
        h("h3", {}, `How much of “${spoken(aside.label)}” is set aside, at each miss rate`),
        h("div.chart", {}, chart(aside, rates, rates.indexOf(rate)), input),
        h("div", { role: "status" }, outcome(aside, rate)),
      ),
    ];
  }

  return () => (store.model.score?.set_aside ? slider(store.model.score.set_aside) : start());
}
