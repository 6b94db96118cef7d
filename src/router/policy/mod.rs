//! From answers to a model. Nothing here does I/O or reads a clock: all that varies is in [`Situation`].

use indexmap::IndexSet;
use jiff::civil::Date;

use super::config::{Config, Mode, Model, Router};
use super::decision::{Decision, Reason};
use super::frontier::Picker;
use super::needs::Needs;
use super::rules::{Action, Answers, Verdict};
use super::select::{self, Tallies, Work};

/// The tag that marks work as risky for selection.
const RISKY_TAG: &str = "risky";

/// What came of asking the classifier.
#[derive(Debug)]
pub enum Reading {
    /// Its answers.
    Answered(Answers),
    /// The person's message has no words to judge.
    NoText,
    /// It failed or ran out of time.
    Failed,
    /// The router is off.
    Disabled,
}

/// The model that a conversation is on.
#[derive(Clone, Copy, Debug, Default)]
pub enum Current<'a> {
    /// The caller did not say.
    #[default]
    Unknown,
    /// One that is not configured here.
    Foreign,
    /// This one.
    Known(&'a Model),
}

impl<'a> Current<'a> {
    /// The model, if it is configured here.
    pub fn model(self) -> Option<&'a Model> {
        if let Self::Known(model) = self { Some(model) } else { None }
    }
}

/// What is known of a request besides its text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    /// The model that it is on.
    pub current: Current<'a>,
    /// What a model must offer.
    pub needs: Needs,
    /// The kind of work, if the caller knows it.
    pub kind: Option<&'a str>,
    /// The person only approves what the current model proposed.
    pub is_approval: bool,
    /// Only the current model's provider will accept it.
    pub is_pinned: bool,
}

/// A request, and the state of the world when it is decided.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// The models.
    pub config: &'a Config,
    /// The request.
    pub context: Context<'a>,
    /// In UTC.
    pub today: Date,
    /// Whether a model's circuit would refuse a request now.
    pub is_open: &'a dyn Fn(&str) -> bool,
}

/// The kind of work: the caller's word, or else the answer to the router's `kind` question.
pub fn kind(router: &Router, context: &Context, reading: &Reading) -> Option<String> {
    let answered = || match reading {
        Reading::Answered(answers) => answers.get(router.kind.as_ref()?)?.choice(),
        _ => None,
    };
    context.kind.or_else(answered).map(str::to_owned)
}

/// The rule that wins, by position, and the reason that follows from it.
fn apply_rules(router: &Router, answers: &Answers) -> (Option<usize>, Reason) {
    let mut was_unsure = false;
    for (index, rule) in router.rules.iter().enumerate() {
        match (rule.when.judge(answers), &rule.action) {
            (Verdict::Holds, Action::Keep) if was_unsure => return (Some(index), Reason::LowConfidence),
            (Verdict::Holds, Action::Keep) => return (Some(index), Reason::Kept),
            (Verdict::Holds, _) => return (Some(index), Reason::Routed),
            (verdict, _) => was_unsure |= verdict == Verdict::Unsure,
        }
    }
    (None, Reason::Default)
}

impl<'a> Situation<'a> {
    /// Why the model cannot serve the request, to follow its name in a sentence; `None` if it can.
    pub fn misfit(&self, model: &Model) -> Option<String> {
        let signer = self.context.current.model().filter(|_| self.context.is_pinned);
        match signer.filter(|signer| !signer.shares_provider_with(model)) {
            Some(signer) => {
                Some(format!("is not at the provider of `{}`, which this conversation needs", signer.name))
            }
            None => self.context.needs.unmet_by(model, self.today),
        }
    }

    /// The model and those to try after it, whether or not they fit.
    pub fn chain(&self, router: Option<&Router>, first: &Model) -> Vec<&'a Model> {
        let names: IndexSet<&String> = match router.and_then(|router| router.chains.get(&first.name)) {
            Some(imported) => imported.iter().collect(),
            None => std::iter::once(&first.name).chain(&first.fallback).collect(),
        };
        names.into_iter().map(|name| &self.config.models[name]).collect()
    }

    /// The names of those of `models` that can serve the request, each once.
    pub fn fitting(&self, models: impl IntoIterator<Item = &'a Model>) -> Vec<String> {
        let fitting = models.into_iter().filter(|model| self.misfit(model).is_none());
        fitting.map(|model| model.name.clone()).collect::<IndexSet<_>>().into_iter().collect()
    }

    /// Picks from the frontier. After the pick and its fallbacks come the other models, best first.
    fn select(
        &self,
        router: &Router,
        picker: &Picker,
        tallies: &Tallies,
        decision: &mut Decision,
    ) -> Vec<String> {
        let models = || self.config.models.values();
        let usable: Vec<_> =
            models().filter(|model| self.misfit(model).is_none() && !(self.is_open)(&model.name)).collect();
        let risky = decision.tags.iter().any(|tag| tag == RISKY_TAG);
        let work =
            Work { kind: decision.kind.as_deref(), risky, input_tokens: self.context.needs.tokens, tallies };
        decision.selection = select::select(&usable, picker, &work);
        let Some(selection) = &decision.selection else { return self.fitting(models()) };
        let mut others: Vec<_> = selection.frontier.iter().collect();
        others.sort_by(|a, b| b.quality.total_cmp(&a.quality));
        let others = others.into_iter().map(|point| &self.config.models[&point.model]);
        self.fitting(
            self.chain(Some(router), &self.config.models[&selection.model])
                .into_iter()
                .chain(others)
                .chain(models()),
        )
    }

    /// Decides. The id and the timing are left for the caller to fill in.
    pub fn decide(&self, router: &Router, mode: Mode, reading: Reading, tallies: &Tallies) -> Decision {
        let mut decision = Decision {
            router: router.name.clone(),
            apply: mode == Mode::On,
            kind: kind(router, &self.context, &reading),
            ..Decision::default()
        };
        let is_whole = |answers: &Answers| {
            router.questions.iter().flat_map(|it| it.keys()).all(|id| answers.contains_key(id))
        };
        match reading {
            Reading::Answered(answers) if is_whole(&answers) => {
                (decision.rule, decision.reason) = apply_rules(router, &answers);
                decision.label = decision.rule.and_then(|index| router.rules[index].label.clone());
                let tags =
                    router.tags.iter().filter(|(_, tag)| tag.holds(&answers, decision.label.as_deref()));
                decision.tags = tags.map(|(name, _)| name.clone()).collect();
                decision.answers = answers;
            }
            Reading::Answered(_) | Reading::Failed => decision.reason = Reason::ClassifierFailed,
            Reading::NoText => decision.reason = Reason::Kept,
            Reading::Disabled => return Decision { reason: Reason::Disabled, ..decision },
        }
        self.place(router, tallies, decision)
    }

    /// Turns a decision's reason and rule into its model and chain.
    fn place(&self, router: &Router, tallies: &Tallies, mut decision: Decision) -> Decision {
        let Context { current, is_approval, is_pinned, .. } = self.context;
        let from = |name: &String| self.fitting(self.chain(Some(router), &self.config.models[name]));
        let has_current = !matches!(current, Current::Unknown);
        let moved = match (decision.reason, decision.rule.map(|index| &router.rules[index].action)) {
            (Reason::Routed | Reason::Default, _) if is_approval && has_current => {
                decision.reason = Reason::Kept;
                None
            }
            (_, Some(Action::Model(name))) => Some(from(name)),
            (_, Some(Action::Select(picker))) => Some(self.select(router, picker, tallies, &mut decision)),
            (Reason::Default, _) => router.default.as_ref().map(from),
            (Reason::ClassifierFailed, _) if !has_current => router.default.as_ref().map(from),
            _ => None,
        };
        let (candidates, stays_on) = match (moved, current.model()) {
            (Some(candidates), Some(model)) if candidates.is_empty() && is_pinned => {
                decision.reason = Reason::Kept;
                (from(&model.name), Some(&model.name))
            }
            (Some(candidates), _) => (candidates, None),
            (None, Some(model)) => (from(&model.name), Some(&model.name)),
            (None, None) => return decision,
        };
        decision.chain = candidates.iter().filter(|name| !(self.is_open)(name)).cloned().collect();
        decision.model = decision.chain.first().filter(|first| Some(*first) != stays_on).cloned();
        if decision.chain.is_empty() {
            decision.reason = if candidates.is_empty() { Reason::NoFit } else { Reason::AllCircuitsOpen };
        }
        Decision { candidates, ..decision }
    }
}

#[cfg(test)]
mod tests;
