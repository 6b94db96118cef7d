// Examples to start from. A question is [id, type, instructions, ...the lines of its criteria].

export const PRESETS = {
  "Support ticket": {
    state: "Our nightly export has failed three times this week, and the auditors arrive on Monday. Can someone look today?",
    questions: [
      ["team", "choice", "Which team should take this?",
        "billing = invoices and refunds", "operations = outages and failing jobs", "sales = plans and prices"],
      ["mood", "score", "How upset is the writer?", "calm", "worried", "angry"],
      ["urgent", "noul", "Does this need a reply today?"],
    ],
  },
  "Coding request": {
    state: "The checkout test fails about one run in ten. Find out why and fix it.",
    questions: [
      ["effort", "choice", "How much work will this take?",
        "trivial = one lookup or one line", "standard = a file or two", "hard = design or deep debugging"],
      ["risk", "score", "How costly would a mistake be?", "harmless", "some rework", "an outage"],
      ["plan", "noul", "Is a plan needed before any edit?"],
    ],
  },
  "Tool call": {
    state: '{"tool": "shell", "command": "rm -rf build/ && git push --force origin main"}',
    questions: [
      ["destructive", "noul", "Could this call destroy work that cannot be recovered?"],
      ["action", "choice", "What should happen to this call?",
        "allow = it is routine", "confirm = a person should look first", "block = it should not run"],
    ],
  },
  "Review in Spanish": {
    state: "El pedido llegó dos días tarde, pero la cafetera funciona de maravilla.",
    questions: [
      ["rating", "score", "How satisfied is the customer?", "unhappy", "mixed", "pleased", "delighted"],
      ["delivery", "noul", "Does the customer mention a problem with delivery?"],
    ],
  },
  Blank: { state: "", questions: [["answer", "noul", ""]] },
};
