// Switches between the two views, and watches the server: its health, its key, and routing while that is shown.

import { call, hasKey, setKey } from "./api.js";
import { showCheckpoints, showCode } from "./ask.js";
import { byId } from "./dom.js";
import { refreshRouting } from "./routing.js";

const REFRESH_MS = 2000;

const currentView = () => (location.hash === "#routing" ? "routing" : "ask");

/** Leaves unchanged text alone, or a screen reader would repeat it. */
function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function showHealth(state, text) {
  byId("health").className = state;
  say("health", text);
}

async function refreshHealth() {
  try {
    const { device, loaded } = (await call("health")).json;
    // Only the holder of the key is told the device.
    byId("unlock").hidden = Boolean(device);
    if (device) {
      if (byId("health").className !== "good") showCheckpoints((await call("v1/models")).json.models);
      return showHealth("good", loaded.length ? `Ready on ${device}` : "Ready");
    }
    showHealth("waiting", "Needs a key");
    say("key-note", hasKey() ? "That key is wrong." : "This server has a LAYA_API_KEY. The page does not store it.");
  } catch ({ status }) {
    if (status === 503) showHealth("waiting", "Not ready");
    else showHealth("bad", "Not reachable");
  }
}

async function refresh() {
  await Promise.all([refreshHealth(), currentView() === "routing" && refreshRouting()]);
}

async function watch() {
  if (!document.hidden) await refresh();
  setTimeout(watch, REFRESH_MS);
}

function showView() {
  for (const link of document.querySelectorAll("nav a")) {
    const view = link.hash.slice(1);
    link.ariaCurrent = view === currentView() ? "page" : null;
    byId(`${view}-view`).hidden = view !== currentView();
  }
}

addEventListener("hashchange", () => {
  showView();
  refresh();
});

byId("unlock").addEventListener("submit", async (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  showCode();
  await refresh();
  if (byId("unlock").hidden) byId("state").focus();
});

showView();
watch();
