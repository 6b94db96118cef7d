// A request as JSON, and as code to copy. Objects are Maps: the order of options changes the answer, and a plain
// object would move a name such as "2" to the front.

/** Indented JSON, with null spelt as `nothing`. */
export function toJson(value, nothing = "null", indent = "") {
  if (value === null) return nothing;
  if (Array.isArray(value)) return `[${value.map((item) => JSON.stringify(item)).join(", ")}]`;
  if (!(value instanceof Map)) return JSON.stringify(value);
  const inner = `${indent}  `;
  const lines = [...value].map(([name, item]) => `${inner}${JSON.stringify(name)}: ${toJson(item, nothing, inner)}`);
  return lines.length ? `{\n${lines.join(",\n")}\n${indent}}` : "{}";
}

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Whether an object literal would keep every name, in its place. */
function suitsLiteral(value) {
  const suits = ([name, item]) => !/^(\d+|__proto__)$/.test(name) && suitsLiteral(item);
  return !(value instanceof Map) || [...value].every(suits);
}

/** By language, what writes the code. The key is read from the environment, and is never in the text. */
export const SNIPPETS = {
  curl(url, request, needsKey) {
    const key = needsKey ? ' \\\n  -H "Authorization: Bearer $LAYA_API_KEY"' : "";
    return `curl ${shellWord(url)}${key} \\\n  -H 'Content-Type: application/json' -d ${shellWord(toJson(request))}\n`;
  },

  Python(url, request, needsKey) {
    const key = needsKey ? ', "Authorization": "Bearer " + os.environ["LAYA_API_KEY"]' : "";
    return `import json${needsKey ? "\nimport os" : ""}
from urllib.request import Request, urlopen

url = ${JSON.stringify(url)}
headers = {"Content-Type": "application/json"${key}}
request = ${toJson(request, "None")}

with urlopen(Request(url, json.dumps(request).encode(), headers)) as reply:
    print(json.dumps(json.load(reply), indent=2))
`;
  },

  TypeScript(url, request, needsKey) {
    const key = needsKey ? ", Authorization: `Bearer ${process.env.LAYA_API_KEY}`" : "";
    const json = toJson(request, "null", "  ");
    const escaped = json.replaceAll("`", "\\u0060").replaceAll("${", "\\u0024{");
    return `const reply = await fetch(${JSON.stringify(url)}, {
  method: "POST",
  headers: { "Content-Type": "application/json"${key} },
  body: ${suitsLiteral(request) ? `JSON.stringify(${json})` : `String.raw\`${escaped}\``},
});
if (!reply.ok) throw new Error(await reply.text());
console.log(JSON.stringify(await reply.json(), null, 2));
`;
  },
};
