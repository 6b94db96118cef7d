//! What tuning starts from: a Laya checkpoint or a bare ModernBERT, with the files to copy from it.

use serde_json::Value;

use super::{
    AGENT_CONFIG, Config, ENCODER_CONFIG, ENGLISH, Encoder, Error, File, Source, SourceOptions, TOKENIZER,
    TOKENIZER_CONFIG, WEIGHTS, Weights, hub::Mode, location::Location, tiny,
};

/// A bare encoder's files, as transformers saves them.
const BARE_FILES: [&str; 4] = ["config.json", "tokenizer_config.json", "tokenizer.json", WEIGHTS];

/// An encoder, perhaps with a decision head.
pub struct Base {
    /// Where it is from, as the user wrote it.
    pub repo: String,
    /// `None` for a bare encoder.
    pub laya: Option<Laya>,
    /// The encoder's configuration file.
    pub encoder: Value,
    /// What that file says.
    pub shape: Encoder,
    /// The bytes of `tokenizer.json`.
    pub tokenizer: Vec<u8>,
    /// The bytes of `tokenizer_config.json`.
    pub tokenizer_config: Vec<u8>,
    /// The tensors, under the names that the base gives them.
    pub weights: Weights,
}

/// The part of a [`Base`] that only a Laya checkpoint has.
pub struct Laya {
    /// Holds the checkpoint.
    pub source: Source,
    /// Its name there.
    pub name: String,
    /// Its `rl_agent_config.json`.
    pub agent: Value,
    /// What its configuration files say.
    pub config: Config,
}

impl Base {
    /// The checkpoint `name` of `repo`, or its main one, or else the bare encoder there. This blocks.
    pub fn open(repo: &str, options: &SourceOptions, name: Option<&str>) -> Result<Self, Error> {
        let not_laya = match Source::open(repo, options.clone()) {
            Ok(source) => return Self::of(&source, name),
            Err(error @ (Error::NotFound { .. } | Error::Unavailable { .. })) => error,
            Err(error) => return Err(error),
        };
        let location = Location::parse(repo, options.subfolder.as_deref(), options)?;
        // The small file first, so that no other kind of model is downloaded in vain.
        let config = location.obtain_files(&BARE_FILES[..1], &Default::default(), Mode::Load).ok();
        let config = config.and_then(|local| local.folder).map(|folder| folder.join(BARE_FILES[0]));
        let config = File::read(&config.filter(|path| path.exists()).ok_or(not_laya)?)?;
        if config.json::<Value>()?["model_type"] != "modernbert" {
            return Err(Error::Setting(format!(
                "{repo} is neither a Laya checkpoint nor a ModernBERT encoder"
            )));
        }
        let local = location.obtain_files(&BARE_FILES, options.digests.of(ENGLISH), Mode::Load)?;
        let folder = local.folder.expect("the built-in checkpoint is no bare encoder");
        let [encoder, tokenizer_config, tokenizer, weights] = BARE_FILES.map(|file| folder.join(file));
        let files = [File::read(&encoder)?, File::read(&tokenizer_config)?, File::read(&tokenizer)?];
        Self::new(location.label(), None, files, Weights::open(&weights)?)
    }

    /// The checkpoint `name` of `source`, or its main one. This blocks.
    pub fn of(source: &Source, name: Option<&str>) -> Result<Self, Error> {
        let (checkpoint, pulled) = source.read(name.unwrap_or(source.main()), Mode::Load)?;
        let read = |file: &str| match &pulled.folder {
            Some(folder) => File::read(&folder.join(file)),
            None => Ok(File { name: file.into(), bytes: tiny::bytes(file)?.into() }),
        };
        let files = [read(ENCODER_CONFIG)?, read(TOKENIZER_CONFIG)?, read(TOKENIZER)?];
        let laya = Laya {
            source: source.clone(),
            agent: read(AGENT_CONFIG)?.json()?,
            name: pulled.name,
            config: checkpoint.config,
        };
        Self::new(source.repo(&laya.name), Some(laya), files, checkpoint.weights)
    }

    fn new(repo: String, laya: Option<Laya>, files: [File; 3], weights: Weights) -> Result<Self, Error> {
        let [encoder, tokenizer_config, tokenizer] = files;
        Ok(Self {
            repo,
            laya,
            shape: Encoder::parse(&encoder)?,
            encoder: encoder.json()?,
            tokenizer: tokenizer.bytes.into(),
            tokenizer_config: tokenizer_config.bytes.into(),
            weights,
        })
    }
}
