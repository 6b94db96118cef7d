//! Sums up the decision log: each model's share, and the cost beside always using the default.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Reason;
use super::record::{Basis, Outcome, Usage};
use super::select::ASSUMED_OUTPUT_TOKENS;

/// Stands for the model in decisions that left the caller on one that is not configured here.
const UNCHANGED: &str = "(unchanged)";

#[derive(Deserialize)]
struct Decided {
    id: String,
    router: String,
    apply: bool,
    reason: String,
    #[serde(flatten)]
    basis: Basis,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Line {
    Decision(Decided),
    Outcome(Outcome),
}

/// One model's part in a router's decisions.
#[derive(Debug, Default, Serialize)]
pub struct Share {
    /// Decisions that led to it.
    pub decisions: u64,
    /// Their fraction of the router's.
    pub share: f64,
    /// What their tokens cost at list prices.
    pub cost: f64,
}

/// One router's decisions, summed.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// How many there were.
    pub decisions: u64,
    /// Those made in shadow mode or with the router off, which count as if they had been followed.
    pub not_applied: u64,
    /// Those whose tokens are an estimate, since no provider counted them.
    pub estimated: u64,
    /// Decisions by reason.
    pub reasons: BTreeMap<String, u64>,
    /// Decisions by the model that answered, or else the one chosen.
    pub models: BTreeMap<String, Share>,
    /// What all their tokens cost at list prices.
    pub cost: f64,
    /// What the same tokens would have cost on the router's default.
    pub cost_on_default: f64,
}

/// Gathers the lines of the log, oldest first.
#[derive(Default)]
pub struct Report {
    /// Each decision with the requests that the proxy sent under it.
    decisions: IndexMap<String, (Decided, Vec<Outcome>)>,
}

impl Report {
    /// Takes one line. An outcome whose decision has been pruned is left out.
    pub fn add(&mut self, line: &str) -> serde_json::Result<()> {
        match serde_json::from_str(line)? {
            Line::Decision(decided) => _ = self.decisions.insert(decided.id.clone(), (decided, Vec::new())),
            Line::Outcome(outcome) => {
                if let Some((_, sent)) = outcome.decision.as_ref().and_then(|id| self.decisions.get_mut(id))
                    && outcome.price.is_some()
                {
                    sent.push(outcome);
                }
            }
        }
        Ok(())
    }

    /// The sums, by router.
    pub fn summaries(&self) -> BTreeMap<String, Summary> {
        let mut routers = BTreeMap::<String, Summary>::new();
        for (decided, sent) in self.decisions.values() {
            routers.entry(decided.router.clone()).or_default().add(decided, sent);
        }
        for summary in routers.values_mut() {
            for share in summary.models.values_mut() {
                share.share = share.decisions as f64 / summary.decisions as f64;
            }
        }
        routers
    }
}

impl Summary {
    fn add(&mut self, decided: &Decided, sent: &[Outcome]) {
        let served: Vec<&Outcome> = sent.iter().filter(|outcome| outcome.ok).collect();
        let had_no_model = decided.apply && decided.reason == Reason::AllCircuitsOpen.to_string();
        let is_unserved = served.is_empty() && (had_no_model || !sent.is_empty());
        let Basis { input_tokens, chosen, default } = &decided.basis;
        let default_price = default.as_ref().map(|default| default.price).unwrap_or_default();
        // A model that is not known cannot be priced, so it counts as no saving.
        let chosen =
            chosen.as_ref().map_or((UNCHANGED, default_price), |chosen| (&chosen.model, chosen.price));
        let payer = |outcome: Option<&Outcome>| match outcome.filter(|_| decided.apply) {
            Some(outcome) => (outcome.model.clone(), outcome.price.unwrap_or_default()),
            None => (chosen.0.to_owned(), chosen.1),
        };

        let mut bills: Vec<_> =
            served.iter().filter_map(|&outcome| Some((Some(outcome), outcome.usage?))).collect();
        if bills.is_empty() && !is_unserved {
            self.estimated += 1;
            bills.push((
                served.first().copied(),
                Usage { input_tokens: *input_tokens, output_tokens: ASSUMED_OUTPUT_TOKENS },
            ));
        }
        for (outcome, usage) in bills {
            let (model, price) = payer(outcome);
            let cost = price.cost(usage.input_tokens, usage.output_tokens);
            self.models.entry(model).or_default().cost += cost;
            self.cost += cost;
            self.cost_on_default += default_price.cost(usage.input_tokens, usage.output_tokens);
        }
        self.decisions += 1;
        self.not_applied += u64::from(!decided.apply);
        *self.reasons.entry(decided.reason.clone()).or_default() += 1;
        self.models.entry(payer(served.first().copied()).0).or_default().decisions += 1;
    }
}
