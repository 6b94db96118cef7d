//! Takes the place of `client.rs` in a build without the `app` feature, which has only the cache.

use super::HubOptions;

pub enum Client {}

impl Client {
    pub fn new(_id: &str, _options: &HubOptions) -> Result<Self, String> {
        Err("this build cannot download, as it lacks the `app` feature".into())
    }

    pub fn find(&self, _revision: &str, _file: &str) -> Result<Option<String>, String> {
        match *self {}
    }

    pub fn download(&self, _commit: &str, _file: &str, _afresh: bool) -> Result<Option<u64>, String> {
        match *self {}
    }
}
