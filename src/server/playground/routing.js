// The second view: what this process's routers have decided, from `/v1/route/status`. It changes nothing.

import { answerView } from "./answers.js";
import { call } from "./api.js";
import { bars, byId, empty, html, note, percent, svg, table } from "./dom.js";

const CIRCUIT_TONES = { closed: "good", "half-open": "waiting", open: "bad" };
/** The plot's size, and the edges of the area that holds points. */
const PLOT = { width: 460, height: 270, left: 58, right: 450, top: 14, bottom: 226 };

/** The decision that was clicked, which stays on show as newer ones arrive. */
let pinned = null;
/** The data that each card shows. */
const shown = new Map();

/** Draws a card only if its data has changed, and gives the focus back to the button that had it. */
function draw(id, data, view) {
  const text = JSON.stringify(data);
  if (shown.get(id) === text) return;
  shown.set(id, text);
  const focused = document.activeElement.id;
  byId(id).replaceChildren(view(data));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

const chip = (tone, text) => html("span", { class: `chip ${tone}` }, text);

function sharesView(routers) {
  return html("div", {}, Object.entries(routers).map(([name, { mode, decisions, models }]) => {
    const shares = Object.entries(models).map(([model, count]) => [model, count / decisions]);
    const unchanged = Object.values(models).reduce((rest, count) => rest - count, decisions);
    if (unchanged) shares.push(["(unchanged)", unchanged / decisions]);
    return html("article", { class: "answer" },
      html("h3", {},
        html("bdi", { class: "id" }, name),
        chip(mode === "on" ? "good" : "waiting", mode),
        html("span", { class: "note" }, `${decisions} decision${decisions === 1 ? "" : "s"} since start-up`)),
      bars(shares));
  }));
}

function circuitsView(circuits) {
  return table(["Model", "Circuit", "Failures", "Next trial"],
    Object.entries(circuits).map(([model, { state, failures, retry_in_seconds }]) => [
      model,
      chip(CIRCUIT_TONES[state], state),
      String(failures),
      retry_in_seconds ? `in ${Math.ceil(retry_in_seconds)} s` : "",
    ]));
}

function decisionsView({ recent, selected }) {
  if (!recent.length) return empty("None yet. Send a request to the proxy, or to POST /v1/route.");
  const rows = recent.map(({ at, decision }) => {
    const { id, router, model, reason, apply, latency_ms } = decision;
    const time = new Date(at).toLocaleTimeString([], { hourCycle: "h23" });
    const button = html("button", { id, "aria-pressed": id === selected }, time);
    button.addEventListener("click", () => {
      pinned = pinned?.id === id ? null : decision;
      showDecisions(recent);
    });
    return [button, router, model ?? "(unchanged)", apply ? reason : `${reason}, not applied`, latency_ms.toFixed(1)];
  });
  return html("div", { class: "scroll" }, table(["Time", "Router", "Model", "Reason", "ms"], rows));
}

/** Quality against cost, on a log scale as selection sees it, with the chosen model marked. */
function plot(points, chosen) {
  const { width, height, left, right, top, bottom } = PLOT;
  const powers = points.map(({ cost }) => Math.log10(cost));
  const [least, most] = [Math.floor(Math.min(...powers) - 0.1), Math.ceil(Math.max(...powers) + 0.1)];
  const x = (power) => left + ((right - left) * (power - least)) / (most - least);
  const y = (quality) => bottom - (bottom - top) * quality;
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);

  const rules = [0, 0.25, 0.5, 0.75, 1].flatMap((quality) => [
    svg("path", { class: "rule", d: `M${left} ${y(quality)}H${right}` }),
    text(left - 8, y(quality) + 4, "end", String(quality)),
  ]);
  const ticks = Array.from({ length: most - least + 1 }, (_, index) => least + index)
    .map((power) => text(x(power), bottom + 17, "middle", String(Number(`1e${power}`))));
  const places = points.map(({ quality }, index) => [x(powers[index]), y(quality)]);
  const dots = points.map(({ model, quality }, index) => {
    const [cx, cy] = places[index];
    return svg("g", { class: model === chosen ? "point chosen" : "point" },
      svg("circle", { cx, cy, r: model === chosen ? 7 : 5 }),
      text(cx, quality > 0.9 ? cy + 21 : cy - 12, "middle", model));
  });
  const label = points.map(({ model, quality, cost }) =>
    `${model}: quality ${percent(quality)}, cost ${cost.toPrecision(2)}`).join("; ");
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    rules, ticks,
    text((left + right) / 2, height - 6, "middle", "Expected cost"),
    svg("g", { transform: "rotate(-90)" }, text(-(top + bottom) / 2, 10, "middle", "Expected quality")),
    svg("polyline", { points: places.join(" ") }), dots);
}

function frontierView(decision) {
  if (!decision?.frontier) return empty("A decision that a select rule made shows its frontier here.");
  const { frontier, method, kind, chain: [chosen] } = decision;
  return html("div", {},
    plot(frontier, chosen),
    note(`The models that no other beats${kind ? ` at ${kind}` : ""}. Method: ${method}. Chosen: ${chosen ?? "none"}.`));
}

function readingView(decision) {
  const answers = Object.entries(decision?.answers ?? {});
  if (!answers.length) return empty("Nothing was classified.");
  const marks = [decision.label, ...decision.tags].filter(Boolean);
  return html("div", {},
    marks.length > 0 && html("p", {}, marks.map((mark) => chip("plain", mark))),
    answers.map(([id, answer]) => answerView(id, answer)));
}

function showDecisions(recent) {
  const decision = pinned ?? recent[0]?.decision ?? null;
  draw("decisions", { recent, selected: decision?.id }, decisionsView);
  draw("frontier", decision, frontierView);
  draw("reading", decision, readingView);
}

export async function refreshRouting() {
  try {
    const { routers, circuits, recent_decisions } = (await call("v1/route/status")).json;
    const isSetUp = Object.keys({ ...routers, ...circuits }).length > 0;
    byId("routing-problem").hidden = true;
    byId("no-routers").hidden = isSetUp;
    byId("routing-cards").hidden = !isSetUp;
    draw("shares", routers, sharesView);
    draw("circuits", circuits, circuitsView);
    showDecisions(recent_decisions);
  } catch ({ status, message }) {
    // The form for the key already says what a 401 would.
    Object.assign(byId("routing-problem"), { hidden: status === 401, textContent: message });
  }
}
