//! Reads an LLM request, in any of the three APIs, for what routing needs: what was said, whether the
//! person or a tool spoke last, what a model must support, and the keys under which it is remembered.

mod written;

use sha2::{Digest, Sha256};

use super::json::{self, Object};
use super::needs::Needs;

/// A rough size of a token in a request's JSON.
const BYTES_PER_TOKEN: usize = 4;
/// A rough size of an image or a file, whose bytes say little about its tokens.
const TOKENS_PER_ATTACHMENT: usize = 1500;
/// How many keys of earlier requests are looked for, in case the latest requests went elsewhere.
const EARLIER_KEYS: usize = 12;

/// Stands for a conversation up to some point, and holds none of its text.
pub type Key = [u8; 32];

/// The key of a decision, or of a reply or a conversation that the provider has stored.
pub fn id_key(id: &str) -> Key {
    Sha256::new().chain_update("id ").chain_update(id).finalize().into()
}

/// The key of a request whose reply began its tool calls with this one. Conversations that open with the same
/// words share a first key, and this tells them apart before their next request.
pub fn call_key(request: &Key, call_id: &str) -> Key {
    Sha256::new().chain_update(request).chain_update(call_id).finalize().into()
}

/// The key of a first request. An agent also sends its opening words without tools, to have a title made by a
/// small model, and that must not pass for the model of the conversation.
fn opening_key(said: Key, has_tools: bool) -> Key {
    if has_tools {
        Sha256::new().chain_update(said).chain_update("with tools").finalize().into()
    } else {
        said
    }
}

/// Estimates the tokens in so many bytes of text.
pub fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// What the person wrote, and the model's last words in answer.
#[derive(Debug, Default)]
struct Turn {
    asked: String,
    replied: Option<String>,
}

/// One message or input item.
#[derive(Default)]
struct Item {
    texts: Vec<String>,
    call_ids: Vec<String>,
    has_attachment: bool,
    has_tool_result: bool,
}

/// A request's conversation.
#[derive(Debug, Default)]
pub struct Conversation {
    turns: Vec<Turn>,
    /// What a model must offer to serve it.
    pub needs: Needs,
    /// It holds signed reasoning, or points at state, that only the provider which made it will accept.
    pub pinned: bool,
    /// The key to remember this request under.
    pub key: Key,
    /// The keys of the requests that led up to this one, latest first.
    pub earlier: Vec<Key>,
    /// How many of `earlier` were sent since the person last wrote.
    pub earlier_this_turn: usize,
    attachments: usize,
    unread_bytes: usize,
}

impl Conversation {
    /// Reads `messages` or `input`, and the fields beside them. A shape that it does not know adds nothing.
    pub fn read(body: &Object) -> Self {
        let mut conversation = Self::default();
        conversation.needs.tools = body.has("tools") || body.has("functions");
        // Clients edit the system prompt, old tool results and cache marks between requests, so the keys
        // hash only what was said. A session id, where one is sent, parts conversations that begin alike.
        let mut hash = Sha256::new();
        for session in
            [body.get("prompt_cache_key"), body.get("user"), body.object("metadata").get("user_id")]
        {
            absorb(&mut hash, "session", session.unwrap_or_default());
        }
        let stored = body.text("previous_response_id");
        let thread = body.text("conversation").or_else(|| body.object("conversation").text("id"));
        if let Some(id) = stored.as_ref().or(thread.as_ref()) {
            conversation.pinned = true;
            conversation.add_earlier(id_key(id));
        }

        let input = body.get("messages").or(body.get("input")).unwrap_or_default();
        if let Some(text) = json::text(input) {
            conversation.add_person(&Item { texts: vec![text.into()], ..Item::default() }, &mut hash);
        }
        let (mut model_is_speaking, mut awaits_call) = (true, None);
        for message in json::objects(input) {
            let (role, kind) = (message.text("role"), message.text("type").unwrap_or_default());
            let item = conversation.read_item(&message);
            match role.as_deref() {
                Some("system" | "developer") => continue,
                Some("user") => conversation.add_person(&item, &mut hash),
                Some("tool" | "function") => absorb(&mut hash, "result", ""),
                None if kind.ends_with("_output") || kind.ends_with("_response") => {
                    absorb(&mut hash, "result", "")
                }
                _ => {
                    if !std::mem::replace(&mut model_is_speaking, true) {
                        awaits_call = Some(conversation.add_request(hash.clone().finalize().into()));
                    }
                    if let Some(id) = item.call_ids.first()
                        && let Some(request) = awaits_call.take()
                    {
                        conversation.add_earlier(call_key(&request, id));
                    }
                    conversation.add_model(&item, &mut hash);
                    continue;
                }
            }
            model_is_speaking = false;
        }

        conversation.key =
            thread.map_or_else(|| conversation.request_key(hash.finalize().into()), |id| id_key(&id));
        conversation.earlier.reverse();
        conversation.earlier.truncate(EARLIER_KEYS);
        let bytes: usize = body.0.iter().map(|(_, value)| value.len()).sum();
        conversation.needs.tokens = tokens_in(bytes.saturating_sub(conversation.unread_bytes))
            + (conversation.attachments * TOKENS_PER_ATTACHMENT) as u64;
        conversation
    }

    fn read_item(&mut self, message: &Object) -> Item {
        let mut item = Item::default();
        item.texts.extend(message.text("content").map(String::from));
        item.call_ids.extend(message.text("call_id").map(String::from));
        for call in message.objects("tool_calls") {
            item.call_ids.extend(call.text("id").map(String::from));
            self.note_signature(&call.object("extra_content").object("google"));
        }
        self.note_signature(message);
        self.pinned |= message.has("id")
            && matches!(message.text("type").as_deref(), Some("item_reference" | "reasoning"));
        for block in ["reasoning_details", "thinking_blocks"].iter().flat_map(|field| message.objects(field))
        {
            self.note_signature(&block);
        }
        for part in message.objects("output").iter().chain([&message.object("output")]) {
            self.note_attachment(part);
        }
        for part in message.objects("content") {
            match part.text("type").as_deref().unwrap_or("text") {
                "text" | "input_text" | "output_text" => {
                    item.texts.extend(part.text("text").map(String::from))
                }
                "tool_use" => item.call_ids.extend(part.text("id").map(String::from)),
                "tool_result" => {
                    item.has_tool_result = true;
                    for inner in part.objects("content") {
                        self.note_attachment(&inner);
                    }
                }
                _ => {
                    self.note_signature(&part);
                    item.has_attachment |= self.note_attachment(&part);
                }
            }
        }
        item
    }

    fn note_signature(&mut self, block: &Object) {
        let sealed =
            matches!(block.text("type").as_deref(), Some("redacted_thinking" | "reasoning.encrypted"));
        let fields = ["signature", "encrypted_content", "thought_signature"]
            .into_iter()
            .chain(sealed.then_some("data"));
        for field in fields.filter(|field| block.has(field)) {
            self.pinned = true;
            self.unread_bytes += block.get(field).map_or(0, str::len);
        }
    }

    fn note_attachment(&mut self, part: &Object) -> bool {
        match part.text("type").as_deref() {
            Some("image" | "image_url" | "input_image" | "computer_screenshot") => self.needs.images = true,
            Some("document" | "file" | "input_file" | "input_audio") => {}
            _ => return false,
        }
        self.attachments += 1;
        self.unread_bytes += part.0.iter().map(|(_, value)| value.len()).sum::<usize>();
        true
    }

    /// The key of a request that ends where the reading has come to.
    fn request_key(&self, said: Key) -> Key {
        if self.earlier.is_empty() { opening_key(said, self.needs.tools) } else { said }
    }

    /// Notes that an earlier request ended here, and gives its key.
    fn add_request(&mut self, said: Key) -> Key {
        let key = self.request_key(said);
        if self.earlier.is_empty() {
            // The last resort, for a client that has gained or dropped its tools since.
            self.add_earlier(opening_key(said, !self.needs.tools));
        }
        self.add_earlier(key);
        key
    }

    fn add_earlier(&mut self, key: Key) {
        self.earlier.push(key);
        self.earlier_this_turn += 1;
    }

    fn add_person(&mut self, item: &Item, hash: &mut Sha256) {
        let texts: Vec<String> =
            item.texts.iter().map(|text| written::by_person(text)).filter(|text| !text.is_empty()).collect();
        let from_tool = item.has_tool_result
            || item.texts.iter().any(|text| text.starts_with(written::TOOL_IMAGES_OPENING));
        if from_tool {
            absorb(hash, "result", "");
        }
        if texts.is_empty() && (from_tool || !item.has_attachment) {
            return;
        }
        let asked = texts.join("\n\n");
        absorb(hash, "person", &asked);
        self.earlier_this_turn = 0;
        self.turns.push(Turn { asked, replied: None });
    }

    fn add_model(&mut self, item: &Item, hash: &mut Sha256) {
        item.call_ids.iter().for_each(|id| absorb(hash, "call", id));
        let said = item.texts.concat();
        if !said.trim().is_empty() {
            absorb(hash, "model", said.trim());
            if let Some(turn) = self.turns.last_mut() {
                turn.replied = Some(said);
            }
        }
    }

    /// Whether the person's last message only approves what the model proposed.
    pub fn is_approval(&self) -> bool {
        self.turns.last().is_some_and(|turn| written::is_approval(&turn.asked))
    }

    /// What the classifier reads: the person's last message after `history` earlier turns, and then the
    /// model's answer to it if `with_reply`. A follow-up always comes with the turn that it follows.
    /// `None` if the person's last message has no words.
    pub fn text(&self, history: usize, with_reply: bool) -> Option<String> {
        let (last, before) = self.turns.split_last().filter(|(last, _)| !last.asked.trim().is_empty())?;
        let request = before.iter().rev().position(|turn| !written::is_approval(&turn.asked)).unwrap_or(0);
        let history = if written::is_follow_up(&last.asked) { history.max(request + 1) } else { history };
        let before = &before[before.len().saturating_sub(history)..];
        let reply = last.replied.as_ref().filter(|_| with_reply);
        if before.is_empty() && reply.is_none() {
            return Some(last.asked.clone());
        }
        let turns =
            before.iter().map(|turn| (&turn.asked, turn.replied.as_ref())).chain([(&last.asked, reply)]);
        let lines = turns.map(|(asked, replied)| match replied {
            Some(replied) => format!("User: {asked}\n\nAssistant: {replied}"),
            None => format!("User: {asked}"),
        });
        Some(lines.collect::<Vec<_>>().join("\n\n"))
    }
}

/// Adds a labelled, length-prefixed piece, so that no two conversations hash the same bytes.
fn absorb(hash: &mut Sha256, label: &str, text: &str) {
    hash.update(label);
    hash.update((text.len() as u64).to_le_bytes());
    hash.update(text);
}

#[cfg(test)]
mod tests;
