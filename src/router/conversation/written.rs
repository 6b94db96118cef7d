//! What the person wrote: their words apart from what their client put around them, and whether
//! they stand alone.

use std::borrow::Cow;

/// Blocks that coding agents insert into the user's messages.
const INSERTED_TAGS: [&str; 12] = [
    "system-reminder",
    "local-command-caveat",
    "local-command-stdout",
    "local-command-stderr",
    "ide_opened_file",
    "ide_selection",
    "ide_diagnostics",
    "user-prompt-submit-hook",
    "environment_context",
    "environment_details",
    "user_instructions",
    "turn_aborted",
];

/// Openings of whole texts that agents send in the user's name.
const INSERTED_OPENINGS: [&str; 3] =
    ["# AGENTS.md instructions", "[Request interrupted by user", TOOL_IMAGES_OPENING];

/// The chat API has no images in tool results, so pi sends them in a user message that opens with this.
pub const TOOL_IMAGES_OPENING: &str = "Attached image(s) from tool result";

/// Words that open an approval.
const ASSENT: &str = "yes y yeah yep yup ok okay sure go do continue proceed carry keep lgtm approved agreed sounds \
    looks good great fine perfect right alright please ja oui si sí sim да はい 好 好的 继续";
/// Words that can follow those without asking for anything new.
const FILLER: &str = "ahead on going it that this them all so and then now with the plan for to me thanks thank you \
    implement let's lets";

/// A reply of so few words and characters says little without the turn before it.
const TERSE: (usize, usize) = (3, 20);
/// Nor does one of up to this many words that opens with assent.
const ASSENT_WORDS: usize = 12;

/// The text of a user message without the client's insertions; empty if that is all there was.
pub fn by_person(text: &str) -> String {
    let mut text = Cow::Borrowed(text);
    for tag in INSERTED_TAGS {
        let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
        let (mut kept, mut rest) = (String::new(), &*text);
        while let Some((before, inside)) = rest.split_once(&open)
            && let Some((_, after)) = inside.split_once(&close)
        {
            kept.push_str(before);
            rest = after;
        }
        if rest.len() < text.len() {
            text = Cow::Owned(kept + rest);
        }
    }
    let text = text.trim();
    if INSERTED_OPENINGS.iter().any(|opening| text.starts_with(opening)) {
        String::new()
    } else {
        text.to_owned()
    }
}

/// The first words of a text in lower case, one more than [`ASSENT_WORDS`] at most.
fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '\'').filter(|word| !word.is_empty());
    words.take(ASSENT_WORDS + 1).map(str::to_lowercase).collect()
}

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

fn opens_with_assent(words: &[String]) -> bool {
    words.len() <= ASSENT_WORDS && words.first().is_some_and(|word| listed(ASSENT, word))
}

/// Whether the text only approves what came before, as "Yes, go on" does.
pub fn is_approval(text: &str) -> bool {
    let words = words(text);
    opens_with_assent(&words) && words.iter().all(|word| listed(ASSENT, word) || listed(FILLER, word))
}

/// Whether the text has to be read with the turn before it, as "The second one" does.
pub fn is_follow_up(text: &str) -> bool {
    let words = words(text);
    opens_with_assent(&words) || (words.len() <= TERSE.0 && text.chars().nth(TERSE.1).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn insertions_are_removed_and_the_persons_own_markup_stays() {
        for (sent, expected) in [
            ("<system-reminder>a</system-reminder>fix it<system-reminder>b</system-reminder>\n", "fix it"),
            ("<environment_context>\n<cwd>/x</cwd>\n</environment_context>", ""),
            ("# AGENTS.md instructions for /x\n\nBe brief.", ""),
            ("why is <div>x</div> red?", "why is <div>x</div> red?"),
            ("what does <system-reminder> mean?", "what does <system-reminder> mean?"),
        ] {
            assert_eq!(by_person(sent), expected);
        }
    }

    #[test]
    fn approvals_and_follow_ups_are_told_from_new_requests() {
        for (text, approval, follow_up) in [
            ("Yes, go on", true, true),
            ("Sounds good, go ahead and implement the plan.", true, true),
            ("好的", true, true),
            ("OK, now rewrite the scheduler", false, true),
            ("The second one", false, true),
            ("Rename foo to bar", false, false),
            ("请把调度器改成支持多个区域并且写出完整的迁移方案和测试", false, false),
        ] {
            assert_eq!((is_approval(text), is_follow_up(text)), (approval, follow_up), "{text}");
        }
    }
}
