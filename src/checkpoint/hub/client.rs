//! Blocking calls to the Hub, each with a deadline. Errors are the reason alone, in words for the user.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use hf_hub::{
    HFClient, HFError, HFRepository, RepoTypeModel,
    progress::{DownloadEvent, ProgressEvent, ProgressHandler},
};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tokio::sync::Notify;

use super::HubOptions;

/// Smaller files come and go without a word.
const ANNOUNCED_BYTES: u64 = 1 << 20;

pub struct Client {
    id: String,
    options: HubOptions,
}

impl Client {
    pub fn new(id: &str, options: &HubOptions) -> Result<Self, String> {
        if !["http://", "https://"].iter().any(|scheme| options.endpoint.starts_with(scheme)) {
            return Err("HF_ENDPOINT must start with https:// or http://".into());
        }
        Ok(Self { id: id.into(), options: options.clone() })
    }

    /// The commit that `revision` names, if `file` is part of it. The file must be too small for LFS, whose
    /// servers do not say the commit.
    pub fn find(&self, revision: &str, file: &str) -> Result<Option<String>, String> {
        let limit = self.options.answer_timeout;
        self.run(async |repo| {
            let request = repo.get_file_metadata().filepath(file).revision(revision).send();
            match tokio::time::timeout(limit, request).await.map_err(|_| silence(limit))? {
                Ok(metadata) => Ok(Some(metadata.commit_hash)),
                Err(HFError::EntryNotFound { .. }) => Ok(None),
                Err(error) => Err(explain(&error)),
            }
        })
    }

    /// Puts `file` in the commit's snapshot, and returns the size that the Hub announced, if any.
    /// With `afresh`, a blob that the cache has for it is replaced.
    pub fn download(&self, commit: &str, file: &str, afresh: bool) -> Result<Option<u64>, String> {
        let transfer = Arc::new(Transfer { name: format!("{}/{file}", self.id), ..Transfer::default() });
        let outcome = self.run(async |repo| {
            let request = repo.download_file().filename(file).revision(commit).force_download(afresh);
            tokio::select! {
                result = request.progress(Arc::clone(&transfer)).send() => result.map_err(|error| explain(&error)),
                waited = transfer.stalled(&self.options) => Err(silence(waited)),
            }
        });
        if let Some(bar) = transfer.bar.get() {
            bar.finish_and_clear();
        }
        outcome.map(|_| transfer.bytes.get().copied().filter(|bytes| *bytes > 0))
    }

    /// Runs `job` on a thread and a runtime of its own, so that the caller may be inside any other or none.
    fn run<T: Send>(
        &self,
        job: impl AsyncFnOnce(HFRepository<RepoTypeModel>) -> Result<T, String> + Send,
    ) -> Result<T, String> {
        let work = || {
            let client = HFClient::builder().endpoint(&self.options.endpoint).cache_dir(&self.options.cache);
            let client = client.retry_max_attempts(3).build().map_err(|error| explain(&error))?;
            let runtime = tokio::runtime::Runtime::new().map_err(|error| error.to_string())?;
            let (owner, name) = hf_hub::split_id(&self.id);
            let outcome = runtime.block_on(job(client.model(owner, name)));
            // A name lookup that outlived its deadline must not hold us up.
            runtime.shutdown_background();
            outcome
        };
        std::thread::scope(|scope| scope.spawn(work).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn silence(limit: Duration) -> String {
    format!("the Hub sent nothing for {limit:?}")
}

fn explain(error: &HFError) -> String {
    match error {
        HFError::AuthRequired { context } | HFError::Forbidden { context } => format!(
            "the Hub answered {}. The repo may be misspelt, or private and in need of HF_TOKEN, or blocked on \
             this network",
            context.status
        ),
        HFError::EntryNotFound { .. } => "the Hub has no such file at this revision".into(),
        HFError::Request { source, .. } => {
            let causes =
                std::iter::successors(Some(source as &dyn std::error::Error), |cause| cause.source());
            let root = causes.last().map(ToString::to_string).unwrap_or_default();
            let host = source.url().and_then(|url| url.host_str()).unwrap_or("the Hub");
            format!("the connection to {host} failed: {root}")
        }
        other => other.to_string(),
    }
}

/// Shows one file's progress, and notices when there is none.
#[derive(Default)]
struct Transfer {
    name: String,
    bytes: OnceLock<u64>,
    bar: OnceLock<ProgressBar>,
    alive: Notify,
}

impl Transfer {
    /// Ends when the Hub has been silent for too long, with how long that is. Xet transfers report on a timer,
    /// and have deadlines of their own.
    async fn stalled(&self, options: &HubOptions) -> Duration {
        let mut limit = options.answer_timeout;
        while tokio::time::timeout(limit, self.alive.notified()).await.is_ok() {
            limit = options.stall_timeout;
        }
        limit
    }

    fn start(&self, bytes: u64) {
        if self.bytes.set(bytes).is_ok() && bytes >= ANNOUNCED_BYTES {
            // The bar shows only on a terminal.
            tracing::info!("downloading {} ({})", self.name, HumanBytes(bytes));
            let style =
                ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left");
            self.bar
                .get_or_init(|| ProgressBar::new(bytes).with_style(style.expect("the template is valid")));
        }
    }
}

impl ProgressHandler for Transfer {
    fn on_progress(&self, event: &ProgressEvent) {
        self.alive.notify_one();
        let ProgressEvent::Download(event) = event else { return };
        let done = match event {
            DownloadEvent::Start { total_bytes, .. } => return self.start(*total_bytes),
            DownloadEvent::Progress { files } => files.first().map(|file| file.bytes_completed),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => Some(*bytes_completed),
            DownloadEvent::Complete => None,
        };
        if let (Some(bar), Some(done)) = (self.bar.get(), done) {
            bar.set_position(done);
        }
    }
}
