// Asks through TypeSafe's Node SDK, configured by the environment alone, and prints what it saw.
import { choice, noul, score, TypeSafeClient } from "@typesafe-ai/sdk";

const client = new TypeSafeClient();
const request = {
  state: JSON.parse(process.argv[2]),
  questions: {
    team: choice("Who takes this?", { billing: null, support: "bugs" }),
    mood: score("How upset?", ["calm", "annoyed", "furious"]),
    urgent: noul(null, { true: "it cannot wait" }),
  },
};
const { data, requestId } = await client.systemOne(request).withResponse();
const models = (await client.models.list()).map((model) => model.name);
const refusal = await client
  .systemOne({ ...request, model: "multilingal" })
  .catch((error) => ({ name: error.constructor.name, message: error.message }));
console.log(JSON.stringify({ answers: data.answers, requestId, models, refusal }));
