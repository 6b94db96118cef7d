//! A checkpoint's tokenizer, with its special tokens looked up and nothing cut or padded.

use serde_json::Value;
use tokenizers::{
    DecoderWrapper, Model, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, TokenizerImpl,
    models::bpe::BPE,
};

use super::{Error, File};

/// Turns text into a checkpoint's token ids.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    mask_text: String,
    /// Opens a row.
    pub cls: u32,
    /// Closes each part of a row.
    pub sep: u32,
    /// Marks an option.
    pub mask: u32,
}

impl Tokenizer {
    pub(super) fn parse(tokenizer: &File, config: &File, vocabulary: usize) -> Result<Self, Error> {
        let mut inner = deserialize(&tokenizer.text()).map_err(|error| tokenizer.invalid(error))?;
        let added = inner.get_added_vocabulary().get_added_tokens_decoder().keys().max();
        let tokens = inner.get_model().get_vocab_size().max(added.map_or(0, |id| *id as usize + 1));
        if tokens > vocabulary {
            let reason = format!("it has {tokens} tokens, and the encoder's vocab_size is {vocabulary}");
            return Err(tokenizer.invalid(reason));
        }
        // A checkpoint fine-tuned by upstream stores a 48-token truncation.
        inner.with_padding(None).with_truncation(None).map_err(|error| tokenizer.invalid(error))?;

        let names: Value = config.json()?;
        let special = |key: &str| {
            let text = names[key].as_str().or(names[key]["content"].as_str());
            let text = text.ok_or_else(|| config.invalid(format!("it has no {key}")))?;
            let id = inner.token_to_id(text).ok_or_else(|| tokenizer.invalid(format!("it lacks {text}")))?;
            Ok::<_, Error>((id, text.to_owned()))
        };
        let (mask, mask_text) = special("mask_token")?;
        Ok(Self { cls: special("cls_token")?.0, sep: special("sep_token")?.0, mask, mask_text, inner })
    }

    /// The ids of `text`, with no special tokens added. The mask string reads as a space, so that
    /// users' text cannot forge an option.
    pub fn encode(&self, text: &str) -> tokenizers::Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text.replace(&self.mask_text, " "), false)?.get_ids().to_vec())
    }
}

/// Reads `tokenizer.json`. Every published one is a BPE, and saying so spares the library from building
/// the vocabulary as a JSON tree twice over to find that out.
fn deserialize(json: &str) -> serde_json::Result<tokenizers::Tokenizer> {
    type Bpe =
        TokenizerImpl<BPE, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;
    serde_json::from_str::<Bpe>(json).map(Into::into).or_else(|_| serde_json::from_str(json))
}
