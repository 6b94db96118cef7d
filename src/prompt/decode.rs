//! From the logits of a question's last row to its answer.

use super::{Temperatures, bracket::Bracket};
use crate::{
    model::{Logits, softmax},
    protocol::{
        Abstention, Action, Answer, Decision, Dialect, Kind, MinConfidence, Question, Tournament,
        first_largest, jev_confidence, round,
    },
};

/// How one request's logits are read.
pub struct Decoder<'a> {
    pub temperatures: &'a Temperatures,
    pub dialect: Dialect,
    pub min_confidence: Option<&'a MinConfidence>,
}

impl Decoder<'_> {
    /// The probability of each slot of a row.
    pub fn slots(&self, kind: Kind, logits: &Logits) -> Vec<f64> {
        let temperature = self.temperatures.get(kind, logits.options.len());
        softmax(&logits.options, temperature).into_iter().map(f64::from).collect()
    }

    /// The answer to `question`, whose `bracket` has reached a final with these `logits`.
    pub fn answer(&self, question: &Question, bracket: &Bracket, logits: &Logits) -> Answer {
        let Question { kind, options, .. } = question;
        let p = bracket.distribution(&self.slots(*kind, logits), self.dialect);
        // Upstream judges a tournament by its final alone.
        let contenders = if self.dialect == Dialect::Laya { bracket.alive.len() } else { p.len() };
        let top = first_largest(&p);
        let answer_confidence = round(self.temperatures.confidence(*kind, contenders, p[top]));
        let threshold = self.min_confidence.map(|floor| floor.threshold(*kind, contenders));
        let is_low = threshold.map(|threshold| answer_confidence < threshold);
        Answer {
            decision: decision(question, &p, top),
            entropy_confidence: (*kind != Kind::Noul).then(|| round(entropy_confidence(&p, contenders))),
            answer_confidence,
            action: Action { act_probability: round(softmax(&logits.act, 1.0)[0].into()) },
            low_confidence: is_low.filter(|&low| low),
            abstention: is_low.map(|low| if low { Abstention::Abstained } else { Abstention::Passed }),
            abstention_threshold: threshold,
            window: None,
            tournament: (bracket.rounds > 0).then(|| Tournament {
                finalists: bracket.alive.iter().map(|&option| options[option].name.clone()).collect(),
                rounds: bracket.rounds,
                option_order_dropped: question.order.as_ref().map(|_| true),
            }),
            top: options[top].sent.clone(),
        }
    }
}

fn decision(question: &Question, p: &[f64], top: usize) -> Decision {
    let names = || question.options.iter().map(|option| option.name.clone());
    let probabilities = || names().zip(p.iter().copied().map(round)).collect();
    let confidence = || round(jev_confidence(question.kind, p));
    match question.kind {
        Kind::Choice => Decision::Choice {
            choice: question.options[top].name.clone(),
            probabilities: probabilities(),
            confidence: confidence(),
        },
        Kind::Score => Decision::Score {
            score: round(p.iter().enumerate().map(|(level, p)| level as f64 * p).sum()),
            legend: names().zip(question.options.iter().map(|level| level.sent.clone())).collect(),
            probabilities: probabilities(),
            confidence: confidence(),
        },
        Kind::Noul => Decision::Noul { noul: round(p[1]) },
    }
}

/// Upstream's confidence in the probabilities `p`, of which this many `contenders` are not 0.
pub fn entropy_confidence(p: &[f64], contenders: usize) -> f64 {
    if contenders < 2 {
        return 1.0;
    }
    let entropy: f64 = p.iter().map(|p| -p * p.max(1e-12).ln()).sum();
    (1.0 - entropy / (contenders as f64).ln()).clamp(0.0, 1.0)
}
