//! A Hub on loopback. Like the real one, it sends requests for weights on to a store that names no commit.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use axum::{
    body::Body,
    extract::State,
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use layad::checkpoint::FILES;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{sha256, tiny};
use crate::support::{Layad, layad};

pub const REPO: &str = "acme/bundle";
pub const COMMIT: &str = "1111111111111111111111111111111111111111";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Every request is refused.
    Forbidden,
    /// No request is answered.
    Silent,
    /// The weights stop arriving half way.
    Stall,
    /// The weights have one wrong bit.
    WrongBit,
    /// The tokenizer is announced, and then an error comes in its place.
    ErrorAsFile,
}

pub struct Contents {
    /// What `main` names.
    pub commit: &'static str,
    /// The folders that hold a copy of the tiny checkpoint, each with its closing slash.
    pub folders: Vec<&'static str>,
    pub fault: Option<Fault>,
    requests: Vec<(Method, String)>,
    url: String,
}

/// The Hub, and a cache for the runs that use it.
pub struct Hub {
    contents: Arc<Mutex<Contents>>,
    cache: TempDir,
    _runtime: Runtime,
}

impl Hub {
    pub fn start() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let contents = Arc::new(Mutex::new(Contents {
            commit: COMMIT,
            folders: vec!["", "multilingual/", "typed-decisions/"],
            fault: None,
            requests: Vec::new(),
            url: format!("http://{}", listener.local_addr().unwrap()),
        }));
        let app = axum::Router::new().fallback(serve).with_state(Arc::clone(&contents));
        runtime.spawn(axum::serve(listener, app).into_future());
        Self { contents, cache: TempDir::new().unwrap(), _runtime: runtime }
    }

    pub fn contents(&self) -> std::sync::MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    /// The binary, pointed at this Hub and its cache.
    pub fn layad(&self) -> Layad {
        let mut command = layad();
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.contents().url);
        command.env("HF_HUB_CACHE", self.cache.path());
        command
    }

    pub fn snapshot(&self, repo: &str, commit: &str) -> PathBuf {
        self.cache.path().join(format!("models--{}/snapshots/{commit}", repo.replace('/', "--")))
    }

    /// The paths of all requests since the last call of this or of `downloads`.
    pub fn requests(&self) -> Vec<String> {
        self.contents().requests.drain(..).map(|(_, path)| path).collect()
    }

    /// The files fetched since the last call of this or of `requests`, by their path in the repo.
    pub fn downloads(&self) -> Vec<String> {
        let requests = std::mem::take(&mut self.contents().requests);
        let fetched = requests.into_iter().filter(|(method, _)| method == Method::GET);
        fetched
            .filter_map(|(_, path)| Some(path.split_once("/resolve/")?.1.split_once('/')?.1.into()))
            .collect()
    }
}

async fn serve(State(contents): State<Arc<Mutex<Contents>>>, method: Method, uri: Uri) -> Response {
    let response = respond(&mut contents.lock().unwrap(), method, uri.path());
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

fn respond(contents: &mut Contents, method: Method, path: &str) -> Option<Response> {
    contents.requests.push((method.clone(), path.into()));
    match contents.fault {
        Some(Fault::Forbidden) => return Some(StatusCode::FORBIDDEN.into_response()),
        Some(Fault::Silent) => return None,
        _ if path == "/store" => return Some(weights(contents.fault)),
        _ => {}
    }
    let (revision, path) = path.split_once("/resolve/").unwrap().1.split_once('/').unwrap();
    let commit = if revision == "main" { contents.commit } else { revision };
    let is_at = |file: &&str| contents.folders.iter().any(|folder| format!("{folder}{file}") == path);
    let Some(file) = FILES.into_iter().find(is_at).filter(|_| commit.len() == 40) else {
        return Some(StatusCode::NOT_FOUND.into_response());
    };
    let bytes = tiny(file);
    let (commit, digest) = (("x-repo-commit", commit.to_owned()), sha256(&bytes));
    Some(if file == "model.safetensors" {
        let (size, store) = (bytes.len().to_string(), format!("{}/store", contents.url));
        let headers = [commit, ("x-linked-etag", digest), ("x-linked-size", size), ("location", store)];
        (StatusCode::FOUND, headers).into_response()
    } else if (contents.fault, method, file)
        == (Some(Fault::ErrorAsFile), Method::GET, "tokenizer/tokenizer.json")
    {
        (StatusCode::FORBIDDEN, r#"{"error": "blocked"}"#).into_response()
    } else {
        ([commit, ("etag", format!("\"{}\"", &digest[..40]))], bytes).into_response()
    })
}

fn weights(fault: Option<Fault>) -> Response {
    let mut bytes = tiny("model.safetensors");
    let middle = bytes.len() / 2;
    if fault == Some(Fault::Stall) {
        bytes.truncate(middle);
        return Body::from_stream(stream::iter([std::io::Result::Ok(bytes)]).chain(stream::pending()))
            .into_response();
    }
    bytes[middle] ^= u8::from(fault == Some(Fault::WrongBit));
    bytes.into_response()
}
