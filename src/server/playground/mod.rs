//! The page at `/`. Its files are built in and hold no data: the page calls the API as any client does, by
//! relative URLs, so it also works under a reverse proxy's prefix.

use axum::{Router, http::header, routing::get};

use super::App;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's route, type and text.
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/playground/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/playground/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/playground/answers.js", SCRIPT, include_str!("answers.js")),
    ("/playground/api.js", SCRIPT, include_str!("api.js")),
    ("/playground/ask.js", SCRIPT, include_str!("ask.js")),
    ("/playground/dom.js", SCRIPT, include_str!("dom.js")),
    ("/playground/main.js", SCRIPT, include_str!("main.js")),
    ("/playground/presets.js", SCRIPT, include_str!("presets.js")),
    ("/playground/routing.js", SCRIPT, include_str!("routing.js")),
    ("/playground/snippets.js", SCRIPT, include_str!("snippets.js")),
];

/// Nothing from elsewhere, nothing inline, no framing, and no string is ever parsed as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub(super) fn routes() -> Router<App> {
    FILES.into_iter().fold(Router::new(), |router, (route, content_type, text)| {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // An upgrade must not leave a browser with the scripts of two versions.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(route, get((headers, text)))
    })
}

/// Whether `route` is one of the page's files.
pub(super) fn serves(route: &str) -> bool {
    FILES.iter().any(|file| file.0 == route)
}
