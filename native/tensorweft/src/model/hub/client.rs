//! The hub's three requests: a repository's listing, a file's size and hash, and its content.

use std::io::Read;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::name::{MAIN_BRANCH, is_hash, is_plain_path};
use super::retry::Failure;
use super::settings;

const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_BYTES: u64 = 256 << 20;
const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');

/// The files of one commit.
#[derive(Clone, Deserialize, Serialize)]
pub struct Listing {
    pub commit: String,
    pub files: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Metadata {
    /// The name of the file's blob. The hub makes it the hash of the content.
    pub etag: String,
    pub size: u64,
}

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    endpoint: String,
    repository: String,
    token: Option<String>,
}

impl Client {
    /// With a `deadline`, a request may take no longer in all.
    pub fn new(repository: &str, deadline: Option<Duration>) -> Self {
        let stall = Some(settings::stall_timeout());
        let config = Agent::config_builder()
            .user_agent(concat!("weft/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(deadline)
            .timeout_resolve(stall)
            .timeout_connect(stall)
            .timeout_per_write(stall)
            .timeout_per_read(stall);
        Self {
            agent: config.build().into(),
            endpoint: settings::endpoint(),
            repository: utf8_percent_encode(repository, ESCAPED_IN_PATH).to_string(),
            token: settings::token(),
        }
    }

    pub fn list(&self, revision: &str) -> Result<Listing, Failure> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
            #[serde(default)]
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }

        let mut url = format!("{}/api/models/{}", self.endpoint, self.repository);
        if revision != MAIN_BRANCH {
            url += &format!("/revision/{}", utf8_percent_encode(revision, ESCAPED_IN_SEGMENT));
        }
        let body = self.follow(Method::GET, url, 0, |_| false)?.into_body();
        let text = body.into_with_config().limit(MAX_LISTING_BYTES).read_to_vec().map_err(Failure::network)?;
        let info = serde_json::from_slice::<Info>(&text).ok().filter(|info| is_hash(&info.sha));
        let info = info.ok_or_else(|| Failure::network("the answer is not a listing of files"))?;
        let files = info.siblings.into_iter().map(|file| file.rfilename).filter(|file| is_plain_path(file));
        Ok(Listing { commit: info.sha, files: files.collect() })
    }

    pub fn metadata(&self, commit: &str, file: &str) -> Result<Metadata, Failure> {
        // A large file is described by the redirect to its store, whose own tag is not the hash.
        let mut linked_etag = None;
        let response = self.follow(Method::HEAD, self.file_url(commit, file), 0, |response| {
            linked_etag = header(response, "x-linked-etag").map(str::to_owned).or(linked_etag.take());
            header(response, "x-linked-size").is_some()
        })?;
        if let Some(other) = header(&response, "x-repo-commit").filter(|&other| other != commit) {
            return Err(Failure::Unusable(format!("the hub answers from commit {other}, not {commit}")));
        }
        let etag = linked_etag.as_deref().or(header(&response, "etag")).unwrap_or_default();
        let etag = etag.trim_start_matches("W/").trim_matches('"').to_owned();
        let is_name = !etag.is_empty() && etag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let size = header(&response, "x-linked-size").or(header(&response, "content-length"));
        match size.and_then(|size| size.parse().ok()) {
            Some(size) if is_name => Ok(Metadata { etag, size }),
            _ => Err(Failure::Unusable("the hub does not give its size and hash".into())),
        }
    }

    /// The content from `offset` on, or from 0 if the server takes no ranges. Returns where it starts.
    pub fn content(&self, commit: &str, file: &str, offset: u64) -> Result<(u64, impl Read + use<>), Failure> {
        let response = self.follow(Method::GET, self.file_url(commit, file), offset, |_| false)?;
        let range = header(&response, "content-range").unwrap_or_default();
        let start = match response.status().as_u16() {
            200 => 0,
            _ if range.starts_with(&format!("bytes {offset}-")) => offset,
            _ => return Err(Failure::Corrupt),
        };
        Ok((start, response.into_body().into_reader()))
    }

    fn file_url(&self, commit: &str, file: &str) -> String {
        format!("{}/{}/resolve/{commit}/{}", self.endpoint, self.repository, utf8_percent_encode(file, ESCAPED_IN_PATH))
    }

    /// Follows redirects until there is a success, or a redirect that `suffices`. That sees each response.
    fn follow(
        &self,
        method: Method,
        mut url: String,
        offset: u64,
        mut suffices: impl FnMut(&Response<Body>) -> bool,
    ) -> Result<Response<Body>, Failure> {
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(&method, &url, offset)?;
            let is_enough = suffices(&response);
            match (response.status().as_u16(), header(&response, "location")) {
                (200 | 206, _) => return Ok(response),
                (300..=399, _) if is_enough => return Ok(response),
                (300..=399, Some(location)) => url = redirected(&url, location),
                (401 | 403 | 404, _) => return Err(Failure::NotFound),
                (416, _) => return Err(Failure::Corrupt),
                (status @ (408 | 429 | 500..600), _) => {
                    let wait = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
                    return Err(Failure::Busy(status, wait.map(Duration::from_secs)));
                }
                (status, _) => return Err(Failure::Unusable(format!("the hub answers with status {status}"))),
            }
        }
        Err(Failure::Unusable("the hub redirects without end".into()))
    }

    fn send(&self, method: &Method, url: &str, offset: u64) -> Result<Response<Body>, Failure> {
        let mut request = Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        // A redirect does not take the token to another server.
        if let Some(token) = self.token.as_ref().filter(|_| origin(url) == origin(&self.endpoint)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let request =
            request.body(()).map_err(|cause| Failure::Unusable(format!("no request can be made: {cause}")))?;
        self.agent.run(request).map_err(|cause| match cause {
            ureq::Error::Timeout(_) => Failure::network("the hub does not answer"),
            cause => Failure::network(cause),
        })
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port of an absolute URL.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

fn redirected(from: &str, location: &str) -> String {
    let base = match location {
        _ if origin(location).is_some() => String::new(),
        _ if location.starts_with("//") => from.split_inclusive(':').take(1).collect(),
        _ if location.starts_with('/') => origin(from).unwrap_or_default(),
        _ => from.trim_end_matches(|letter| letter != '/').to_owned(),
    };
    base + location
}
