// The first view: a form that is a request, its answers, and the same request as code.

import { answerView } from "./answers.js";
import { address, call, hasKey } from "./api.js";
import { byId, html, note } from "./dom.js";
import { PRESETS } from "./presets.js";
import { SNIPPETS, toJson } from "./snippets.js";

const ROUTE = "v1/systemone";
const HINTS = {
  choice: "Options, one a line: name, or name = description",
  score: "Levels, one a line, lowest first",
};

/** What the server says of each checkpoint, by name. */
let descriptions = new Map();
/** Counts requests, so that a slow reply cannot replace a newer one. */
let latest = 0;

function addQuestion([id, type, instructions, ...lines]) {
  const fieldset = byId("question").content.firstElementChild.cloneNode(true);
  const fields = fieldset.elements;
  for (const [name, value] of Object.entries({ id, type, instructions, criteria: lines.join("\n") })) {
    fields[name].value = value;
  }
  const showHint = () => {
    const label = fields.criteria.parentElement;
    label.hidden = fields.type.value === "noul";
    label.firstElementChild.textContent = HINTS[fields.type.value];
  };
  showHint();
  fields.type.addEventListener("change", showHint);
  fields.remove.addEventListener("click", () => {
    fieldset.remove();
    byId("add").focus();
    showCode();
  });
  byId("questions").append(fieldset);
  return fields;
}

function loadPreset() {
  const { state, questions } = PRESETS[byId("preset").value];
  byId("state").value = state;
  byId("questions").replaceChildren();
  questions.forEach(addQuestion);
  showCode();
}

/** A Map, refusing a repeated name, which would silently replace the first. */
function distinct(entries, what) {
  const map = new Map();
  for (const [name, value] of entries) {
    if (map.has(name)) throw new Error(`Two ${what} are named "${name}".`);
    map.set(name, value);
  }
  return map;
}

function readOption(line) {
  const [name, ...description] = line.split("=");
  return [name.trim(), description.join("=").trim() || null];
}

function readQuestion({ elements: { id, type, instructions, criteria } }) {
  const question = new Map([["type", type.value], ["instructions", instructions.value]]);
  const lines = criteria.value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (type.value === "score") question.set("criteria", lines);
  if (type.value === "choice") question.set("criteria", distinct(lines.map(readOption), `options of "${id.value}"`));
  return [id.value, question];
}

function readRequest() {
  const model = byId("checkpoint").value;
  const questions = distinct([...byId("questions").children].map(readQuestion), "questions");
  return new Map([...(model ? [["model", model]] : []), ["state", byId("state").value], ["questions", questions]]);
}

export function showCode() {
  byId("copy").textContent = "Copy";
  try {
    byId("code").textContent = SNIPPETS[byId("language").value](address(ROUTE), readRequest(), hasKey());
    byId("copy").disabled = false;
  } catch ({ message }) {
    byId("code").textContent = message;
    byId("copy").disabled = true;
  }
}

/** Offers the checkpoints of `/v1/models`, whose first entry is the automatic choice. */
export function showCheckpoints([, ...checkpoints]) {
  descriptions = new Map(checkpoints.map(({ name, description }) => [name, description]));
  const select = byId("checkpoint");
  const options = checkpoints.map(({ name }) => new Option(name, name, false, name === select.value));
  select.replaceChildren(select.firstElementChild, ...options);
}

function replyView(request, { json, headers }) {
  const { model, reason } = json.x_routing ?? json.routing ?? json;
  const { input_tokens, truncated, x_beyond_trained_length } = json.usage;
  const facts = [
    ["Checkpoint", model],
    ["Tokens", input_tokens.toLocaleString("en")],
    ["Time", `${Number(headers.get("x-inference-time-ms")).toFixed(1)} ms`],
  ];
  const answers = [...request.get("questions")].map(([id, question]) =>
    answerView(id, json.answers[id], [...(question.get("criteria")?.keys() ?? [])]));
  const warning = (text) => html("p", { class: "warning" }, text);
  return html("div", {},
    html("dl", { class: "facts" },
      facts.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
    note(descriptions.get(model)),
    reason && note(`Why this checkpoint: ${reason}`),
    truncated && warning("The state was cut to fit, so the model did not read all of it."),
    x_beyond_trained_length && warning("The state is longer than those that this checkpoint was trained on."),
    answers);
}

async function ask() {
  const turn = ++latest;
  byId("reply").ariaBusy = "true";
  let view;
  try {
    const request = readRequest();
    view = replyView(request, await call(ROUTE, toJson(request)));
  } catch ({ message }) {
    view = html("p", { class: "problem", role: "alert" }, message);
  }
  if (turn !== latest) return;
  byId("reply").replaceChildren(view);
  byId("reply").ariaBusy = "false";
  byId("result").scrollIntoView({ block: "nearest" });
}

async function copy() {
  try {
    await navigator.clipboard.writeText(byId("code").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    // Over plain HTTP, a page that is not on localhost has no clipboard.
    getSelection().selectAllChildren(byId("code"));
    byId("copy").textContent = "Selected: copy it now";
  }
}

byId("preset").append(...Object.keys(PRESETS).map((name) => new Option(name)));
byId("language").append(...Object.keys(SNIPPETS).map((name) => new Option(name)));
byId("preset").addEventListener("change", loadPreset);
byId("language").addEventListener("change", showCode);
byId("copy").addEventListener("click", copy);
byId("add").addEventListener("click", () => {
  addQuestion(["", "choice", ""]).id.focus();
  showCode();
});
byId("request").addEventListener("input", showCode);
byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
byId("ask-view").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  byId("request").requestSubmit();
});
loadPreset();
