// Calls the server that served the page. The key lives only here, until the page is closed.

let key = "";

export const hasKey = () => key !== "";

export function setKey(text) {
  // A header carries bytes, and the server compares those of the key's UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(text.trim()));
}

export const address = (path) => new URL(path, document.baseURI).href;

/** The message in an error body of either dialect. */
function explain(detail) {
  if (!Array.isArray(detail)) return detail?.message ?? detail;
  return detail.map(({ loc, msg }) => `${loc.slice(1).join(".")}: ${msg}`).join("\n");
}

/** A GET, or a POST of the JSON text `body`. A failure throws an error that has the reply's `status`. */
export async function call(path, body) {
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const response = await fetch(address(path), { method: body ? "POST" : "GET", headers, body }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  // A reverse proxy's error pages are not JSON.
  const json = await response.json().catch(() => null);
  if (response.ok && json) return { json, headers: response.headers };
  const message = explain(json?.detail) ?? `The server replied with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}
