//! All the work of a request on one checkpoint: checked against the limits first, then run in rounds.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{
    Draft, Pace, Prompter, Rules,
    bracket::{Bracket, brackets},
    decode::Decoder,
    head::{Head, Pieces},
    layout::{Layout, StateTokens},
    tally::{Tally, summarize},
    tokens::Reader,
};
use crate::{
    model::Logits,
    protocol::{
        Answer, Dialect, Error, ErrorKind, Options, Question, Questions, State, Usage, Window, limits,
    },
};

/// What handling one row costs, in the units of [`Pace`].
const ROW_WORK: usize = 8;
/// What a row and its answer take in memory beside their options, and what each of those takes, roughly.
const ROW_BYTES: usize = 1024;
const OPTION_BYTES: usize = 128;

/// A request's states and questions as tokens, known to fit.
pub struct Plan<'a> {
    prompter: Prompter<'a>,
    options: &'a Options,
    layout: Layout,
    states: Vec<StateTokens>,
    asked: Vec<Asked<'a>>,
    /// About how much memory running it and writing its answers take.
    pub bytes: usize,
}

/// The most that one question takes for one state.
#[derive(Default)]
struct Cost {
    tokens: usize,
    bytes: usize,
}

/// One question, whatever the state.
struct Asked<'a> {
    id: &'a str,
    question: &'a Question,
    pieces: Pieces,
    bracket: Bracket,
    /// The head of each row, round by round, if the longest option of every group were to win.
    heads: Vec<Arc<Head>>,
}

/// One question about one state, or about one window of it.
struct Contest {
    state: usize,
    question: usize,
    window: Option<Window>,
    bracket: Bracket,
}

impl<'a> Plan<'a> {
    /// Tokenizes `states` and `questions`, and adds the tokens of their rows to the request's `spent`.
    /// Each state comes with its index in a batch, which an error then names.
    pub async fn new(
        prompter: Prompter<'a>,
        rules: Rules,
        states: &[(Option<usize>, &State)],
        questions: &'a Questions,
        options: &'a Options,
        spent: &mut usize,
    ) -> Result<Self, Error> {
        let layout = Layout::new(prompter.config, rules, options)?;
        let unknown = questions.iter().find(|(_, question)| !prompter.config.knows(question));
        if let (Some((id, _)), Dialect::Jev) = (unknown, rules.dialect) {
            let message = "is not a question that this checkpoint was tuned on, and it knows no others; word it \
                           as the checkpoint's questions.json does, or ask another model";
            return Err(Error::new(ErrorKind::WrongValue, message).within(id.as_str()).within("questions"));
        }
        let mut reader = Reader::new(prompter.tokenizer, prompter.memo);
        let brackets: Vec<_> = brackets(questions, rules, prompter.config.options_per_row).collect();
        let mut plan = Self { prompter, options, layout, states: Vec::new(), asked: Vec::new(), bytes: 0 };

        // The states alone can show that there is too much, before any question is tokenized.
        let rows: usize = brackets.iter().map(|bracket| bracket.groups().len()).sum();
        let mut least = *spent;
        for &(index, state) in states {
            let state =
                plan.layout.read_state(&mut reader, state, limits::REQUEST_TOKENS / rows.max(1)).await;
            let state = state.map_err(|error| in_state(error, index))?;
            spend(&mut least, rows * plan.layout.least_tokens(&state))?;
            plan.states.push(state);
        }

        let mut texts = Pieces::texts(questions.values());
        for ((id, question), bracket) in questions.iter().zip(brackets) {
            let in_question = |error: Error| error.within(id.as_str()).within("questions");
            let pieces =
                Pieces::read(&mut reader, &mut texts, question, &plan.layout, bracket.groups().len()).await;
            let asked = plan.ask(id, question, pieces.map_err(in_question)?, bracket);
            for (state, &(index, _)) in plan.states.iter().zip(states) {
                let cost = plan.cost(&asked, state).map_err(|error| in_state(in_question(error), index))?;
                spend(spent, cost.tokens)?;
                plan.bytes += cost.bytes;
            }
            reader.pace.spend(states.len() * asked.heads.len()).await;
            plan.asked.push(asked);
        }
        Ok(plan)
    }

    /// The answers and usage of each state. `forward` gives the logits of one round's rows.
    pub async fn run<F: Future<Output = Result<Vec<Arc<Logits>>, Error>>>(
        &self,
        forward: impl Fn(Vec<Draft>) -> F,
    ) -> Result<Vec<(IndexMap<String, Answer>, Usage)>, Error> {
        let decoder = Decoder {
            temperatures: self.prompter.temperatures,
            dialect: self.layout.dialect,
            min_confidence: self.options.min_confidence.as_ref(),
        };
        let mut tallies = vec![vec![Tally::default(); self.asked.len()]; self.states.len()];
        let (mut contests, mut pace) = (self.contests()?, Pace::default());
        while !contests.is_empty() {
            let mut drafts = Vec::new();
            for contest in &contests {
                let before = drafts.len();
                self.draft(contest, &mut tallies[contest.state][contest.question], &mut drafts)?;
                pace.spend(ROW_WORK * (drafts.len() - before)).await;
            }
            let mut logits = forward(drafts).await?.into_iter();
            let mut next = || logits.next().expect("there are logits for each row");
            for mut contest in std::mem::take(&mut contests) {
                let question = self.asked[contest.question].question;
                pace.spend(ROW_WORK + contest.bracket.alive.len()).await;
                if contest.bracket.is_final() {
                    let answer = decoder.answer(question, &contest.bracket, &next());
                    tallies[contest.state][contest.question]
                        .offer(Answer { window: contest.window, ..answer });
                } else {
                    contest.bracket.advance(|_| decoder.slots(question.kind, &next()));
                    contests.push(contest);
                }
            }
        }
        let ids = || self.asked.iter().map(|asked| asked.id);
        let results = tallies.into_iter().zip(&self.states);
        Ok(results.map(|(tallies, state)| summarize(ids().zip(tallies), state, &self.layout)).collect())
    }

    fn ask(&self, id: &'a str, question: &'a Question, pieces: Pieces, bracket: Bracket) -> Asked<'a> {
        let (mut heads, mut worst) = (Vec::new(), bracket.clone());
        loop {
            heads.extend(worst.groups().map(|slots| self.head(&pieces, slots)));
            // Upstream finds out whether a later round fits only when it comes to it.
            if worst.is_final() || self.layout.dialect == Dialect::Laya {
                return Asked { id, question, pieces, bracket, heads };
            }
            worst.advance(|slots| slots.iter().map(|&option| pieces.options[option].len() as f64).collect());
        }
    }

    fn head(&self, pieces: &Pieces, slots: &[usize]) -> Arc<Head> {
        Arc::new(Head::new(self.prompter.tokenizer, pieces, slots, &self.layout))
    }

    /// Counts no further once the tokens are past the limit.
    fn cost(&self, asked: &Asked, state: &StateTokens) -> Result<Cost, Error> {
        let mut cost = Cost::default();
        for window in self.layout.windows(asked.longest_head(), state)? {
            for head in &asked.heads {
                cost.tokens += self.layout.draft(head.clone(), state, window)?.tokens;
                cost.bytes += ROW_BYTES + OPTION_BYTES * head.markers.len();
            }
            if cost.tokens > limits::REQUEST_TOKENS {
                break;
            }
        }
        Ok(cost)
    }

    fn contests(&self) -> Result<Vec<Contest>, Error> {
        let mut contests = Vec::new();
        for (state, tokens) in self.states.iter().enumerate() {
            for (question, asked) in self.asked.iter().enumerate() {
                let windows = self.layout.windows(asked.longest_head(), tokens)?;
                contests.extend(windows.map(|window| Contest {
                    state,
                    question,
                    window,
                    bracket: asked.bracket.clone(),
                }));
            }
        }
        Ok(contests)
    }

    /// Adds the rows of `contest`'s next round to `drafts`.
    fn draft(&self, contest: &Contest, tally: &mut Tally, drafts: &mut Vec<Draft>) -> Result<(), Error> {
        let (asked, bracket) = (&self.asked[contest.question], &contest.bracket);
        for (index, slots) in bracket.groups().enumerate() {
            let head = if bracket.rounds == 0 {
                asked.heads[index].clone()
            } else {
                self.head(&asked.pieces, slots)
            };
            let draft = self.layout.draft(head, &self.states[contest.state], contest.window);
            let draft = draft.map_err(|error| error.within(asked.id).within("questions"))?;
            tally.count(&draft, bracket.is_final(), &self.layout);
            drafts.push(draft);
        }
        Ok(())
    }
}

impl Asked<'_> {
    fn longest_head(&self) -> &Head {
        self.heads.iter().max_by_key(|head| head.ids.len()).expect("a question has at least one row")
    }
}

fn spend(spent: &mut usize, tokens: usize) -> Result<(), Error> {
    *spent += tokens;
    if *spent <= limits::REQUEST_TOKENS {
        return Ok(());
    }
    let message = format!(
        "the rows of this request hold at least {spent} tokens, and the limit is {}; the state counts once \
         for each question, so send fewer questions or less text",
        limits::REQUEST_TOKENS
    );
    Err(Error::new(ErrorKind::TooManyTokens, message))
}

fn in_state(error: Error, index: Option<usize>) -> Error {
    match index {
        Some(index) => Error { message: format!("with states[{index}], {}", error.message), ..error },
        None => error,
    }
}
