// One answer as a verdict and probability bars, for both views.

import { bars, html } from "./dom.js";

/** The verdict and the bars. `names` are a choice's options in the order that they were asked. */
function read(answer, names) {
  const { type, choice, score, noul, legend, probabilities } = answer;
  if (type === "noul") return [noul > 0.5 ? "yes" : "no", [["yes", noul], ["no", 1 - noul]]];
  if (type === "choice") {
    return [choice, (names ?? Object.keys(probabilities)).map((name) => [name, probabilities[name]])];
  }
  const words = (level) => (typeof level === "string" ? level : JSON.stringify(level));
  const levels = Object.entries(probabilities).map(([index, share]) => [`${index} · ${words(legend[index])}`, share]);
  return [`${score.toFixed(2)} of ${levels.length - 1}`, levels];
}

export function answerView(id, answer, names) {
  const [verdict, entries] = read(answer, names);
  const confidence = answer.confidence?.toFixed(2);
  return html("article", { class: "answer" },
    html("h3", {},
      html("bdi", { class: "id" }, id),
      html("bdi", { class: "verdict" }, verdict),
      confidence && html("span", { class: "note" }, `confidence ${confidence}`)),
    bars(entries));
}
