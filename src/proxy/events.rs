//! Watches a provider's reply without changing it: where its events end, how it ended, what it used.

use std::convert::Infallible;

use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt, stream};
use sse_stream::SseByteStream;

use crate::router::config::Api;
use crate::router::json::Object;
use crate::router::record::Usage;

/// Error types and codes that blame the request, and so say nothing about the provider's health.
const CALLERS_MISTAKES: [&str; 5] = [
    "invalid_request_error",
    "context_length_exceeded",
    "invalid_prompt",
    "request_too_large",
    "BadRequestError",
];

/// Holds back the start of an event until its end arrives. No client can act on half an event, and an
/// error event that followed one would be read as part of it.
#[derive(Default)]
pub struct Framer {
    held: BytesMut,
    is_mid_line: bool,
    after_return: bool,
}

impl Framer {
    /// Takes a chunk, and gives all bytes up to the last blank line so far.
    pub fn push(&mut self, chunk: &[u8]) -> Bytes {
        let mut whole = 0;
        for (at, &byte) in (self.held.len()..).zip(chunk) {
            let ends_line = matches!(byte, b'\r' | b'\n');
            let ends_event =
                if byte == b'\n' && self.after_return { whole == at } else { ends_line && !self.is_mid_line };
            if ends_event {
                whole = at + 1;
            }
            (self.is_mid_line, self.after_return) = (!ends_line, byte == b'\r');
        }
        self.held.extend_from_slice(chunk);
        self.held.split_to(whole).freeze()
    }

    /// The bytes held back.
    pub fn held(&self) -> &[u8] {
        &self.held
    }
}

/// How a provider said that its reply ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It is whole.
    Complete,
    /// The provider failed.
    Failed,
    /// The provider blames the request.
    Refused,
}

/// What a reply has shown so far.
#[derive(Clone, Debug)]
pub struct Observer {
    /// The API that it is in.
    pub api: Api,
    /// Whether an event with data has come.
    pub has_begun: bool,
    /// Set once, by the event that ends it.
    pub ending: Option<Ending>,
    /// A chat choice has its `finish_reason`, after which some providers close without `[DONE]`.
    pub may_close: bool,
    /// The provider's count of tokens.
    pub usage: Option<Usage>,
    /// The id that a later request may give as `previous_response_id`.
    pub response_id: Option<String>,
    /// The id of its first tool call.
    pub call_id: Option<String>,
    /// The number of the next event, in the responses API.
    pub sequence_number: u64,
}

fn blame(error: &Object) -> Ending {
    let is_callers = |field: &&str| error.text(field).is_some_and(|word| CALLERS_MISTAKES.contains(&&*word));
    if ["type", "code"].iter().any(is_callers) || error.count("code") == Some(400) {
        Ending::Refused
    } else {
        Ending::Failed
    }
}

/// The id of the first tool call in an event or a whole reply.
fn first_call(reply: &Object) -> Option<String> {
    let choices = reply.objects("choices");
    let messages = choices.iter().flat_map(|choice| [choice.object("delta"), choice.object("message")]);
    let of_chat = messages.flat_map(|message| message.objects("tool_calls")).map(|call| call.text("id"));
    let blocks = reply.objects("content").into_iter().chain([reply.object("content_block")]);
    let of_messages =
        blocks.filter(|block| block.get("type") == Some(r#""tool_use""#)).map(|call| call.text("id"));
    let items = reply.objects("output").into_iter().chain([reply.object("item")]);
    of_chat
        .chain(of_messages)
        .chain(items.map(|item| item.text("call_id")))
        .flatten()
        .next()
        .map(String::from)
}

impl Observer {
    /// Before the first byte.
    pub fn new(api: Api) -> Self {
        Self {
            api,
            has_begun: false,
            ending: None,
            may_close: false,
            usage: None,
            response_id: None,
            call_id: None,
            sequence_number: 0,
        }
    }

    /// Reads whole events.
    pub fn events(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        let mut events = SseByteStream::new(stream::iter([Ok::<_, Infallible>(text.as_bytes())]));
        while let Some(Some(Ok(event))) = events.next().now_or_never() {
            if let Some(data) = event.data.as_deref().map(str::trim).filter(|data| !data.is_empty()) {
                self.event(event.event.as_deref(), data);
            }
        }
    }

    /// Reads a successful reply that is not a stream. One that is not a whole JSON object has no ending.
    pub fn body(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        let Ok(reply) = Object::parse(text.as_bytes()) else { return };
        self.reply(&reply);
        self.call_id = first_call(&reply);
        self.ending = Some(if reply.has("error") { blame(&reply.object("error")) } else { Ending::Complete });
    }

    fn event(&mut self, name: Option<&str>, data: &str) {
        let event = Object::of(data);
        let kind = event.text("type");
        let kind = kind.as_deref().or(name);
        self.has_begun |= kind != Some("ping");
        let inner = event.object(if self.api == Api::Responses { "response" } else { "message" });
        self.reply(&inner);
        self.call_id = self.call_id.take().or_else(|| first_call(&event));
        self.count(&event.object("usage"));
        self.sequence_number = event.count("sequence_number").unwrap_or(self.sequence_number) + 1;
        self.may_close |= event.objects("choices").iter().any(|choice| choice.has("finish_reason"));
        self.ending = self.ending.or(match kind {
            _ if event.has("error") => Some(blame(&event.object("error"))),
            Some("error") => Some(blame(&event)),
            Some("response.failed") => Some(blame(&inner.object("error"))),
            Some("response.completed" | "response.incomplete" | "message_stop") => Some(Ending::Complete),
            _ => (self.api == Api::Chat && data == "[DONE]").then_some(Ending::Complete),
        });
    }

    fn reply(&mut self, reply: &Object) {
        self.count(&reply.object("usage"));
        if self.api == Api::Responses && self.response_id.is_none() {
            self.response_id = reply.text("id").map(String::from);
        }
    }

    /// Counts are running totals, and an event may give only some of them.
    fn count(&mut self, usage: &Object) {
        if usage.0.is_empty() {
            return;
        }
        let sum = |fields: &[&str]| fields.iter().filter_map(|field| usage.count(field)).sum::<u64>();
        let (input, output) = match self.api {
            Api::Chat => (sum(&["prompt_tokens"]), sum(&["completion_tokens"])),
            Api::Responses | Api::Messages => (
                sum(&["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"]),
                sum(&["output_tokens"]),
            ),
        };
        let total = self.usage.get_or_insert_default();
        *total = Usage {
            input_tokens: total.input_tokens.max(input),
            output_tokens: total.output_tokens.max(output),
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn observe(api: Api, data: &[&str]) -> Observer {
        let mut observer = Observer::new(api);
        data.iter().for_each(|data| observer.events(format!("data: {data}\n\n").as_bytes()));
        observer
    }

    #[test]
    fn each_apis_endings_are_known() {
        for (api, data, ending) in [
            (Api::Chat, "[DONE]", Some(Ending::Complete)),
            (Api::Chat, r#"{"choices": [{"delta": {"content": "[DONE] error"}}], "error": null}"#, None),
            (Api::Chat, r#"{"error": "out of memory"}"#, Some(Ending::Failed)),
            (Api::Chat, r#"{"error": {"code": 400}}"#, Some(Ending::Refused)),
            (Api::Responses, r#"{"type": "response.incomplete"}"#, Some(Ending::Complete)),
            (
                Api::Responses,
                r#"{"type": "response.failed", "response": {"error": {"code": "server_error"}}}"#,
                Some(Ending::Failed),
            ),
            (
                Api::Responses,
                r#"{"type": "error", "code": "context_length_exceeded"}"#,
                Some(Ending::Refused),
            ),
            (Api::Messages, r#"{"type": "message_stop"}"#, Some(Ending::Complete)),
            (Api::Messages, r#"{"type": "content_block_stop"}"#, None),
            (
                Api::Messages,
                r#"{"type": "error", "error": {"type": "overloaded_error"}}"#,
                Some(Ending::Failed),
            ),
        ] {
            assert_eq!(observe(api, &[data]).ending, ending, "{data}");
        }
    }

    #[test]
    fn the_first_tool_call_is_found_in_events_and_whole_replies() {
        for json in [
            r#"{"choices": [{"delta": {"tool_calls": [{"id": "c1"}, {"id": "c2"}]}}]}"#,
            r#"{"choices": [{"message": {"tool_calls": [{"id": "c1"}]}}]}"#,
            r#"{"content_block": {"type": "tool_use", "id": "c1"}}"#,
            r#"{"content": [{"type": "server_tool_use", "id": "s1"}, {"type": "tool_use", "id": "c1"}]}"#,
            r#"{"item": {"id": "fc", "call_id": "c1"}}"#,
            r#"{"output": [{"id": "rs"}, {"id": "fc", "call_id": "c1"}]}"#,
        ] {
            assert_eq!(first_call(&Object::of(json)).as_deref(), Some("c1"), "{json}");
        }
    }

    #[test]
    fn usage_is_gathered_across_events() {
        let start = r#"{"message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}}}"#;
        for (api, data) in [
            (
                Api::Chat,
                [r#"{"usage": null}"#, r#"{"usage": {"prompt_tokens": 100, "completion_tokens": 7}}"#],
            ),
            (
                Api::Responses,
                [
                    r#"{"response": {}}"#,
                    r#"{"response": {"usage": {"input_tokens": 100, "output_tokens": 7}}}"#,
                ],
            ),
            (Api::Messages, [start, r#"{"usage": {"output_tokens": 7}}"#]),
        ] {
            assert_eq!(
                observe(api, &data).usage,
                Some(Usage { input_tokens: 100, output_tokens: 7 }),
                "{api}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn however_a_stream_is_cut_up_whole_events_come_out_unchanged_and_at_once(
            texts in prop::collection::vec("[a-z語 ]{0,6}", 1..6),
            newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            size in 1..12usize,
        ) {
            let events: Vec<_> = texts.iter().map(|text| format!("event: e{newline}data: {text}{newline}{newline}")).collect();
            let ends: Vec<usize> = (0..=events.len()).map(|count| events[..count].concat().len()).collect();
            let sent = events.concat() + "data: unfinished" + newline;
            let (mut framer, mut relayed, mut pushed) = (Framer::default(), Vec::new(), 0);
            for chunk in sent.as_bytes().chunks(size) {
                relayed.extend_from_slice(&framer.push(chunk));
                pushed += chunk.len();
                let last_end = *ends.iter().rfind(|end| **end <= pushed).unwrap();
                let lacks_only_a_line_feed = newline == "\r\n" && ends.contains(&(pushed + 1));
                prop_assert_eq!(relayed.len(), if lacks_only_a_line_feed { pushed } else { last_end });
            }
            prop_assert_eq!(relayed, events.concat().into_bytes());
        }
    }
}
