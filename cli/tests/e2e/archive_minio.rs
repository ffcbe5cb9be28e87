//! A MinIO server on loopback, with a locked bucket and the identities of `examples/archive`.
//!
//! `minio` and its client `mc` are found through `MINIO` and `MINIO_CLIENT`, or else on PATH.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use sealpipe_objects::Store;
use serde_json::json;

use crate::project::{Project, Ran, Running, repository};

/// It has Object Lock with a default of one day, and default encryption with [`KMS_KEY`].
pub const BUCKET: &str = "evidence";
pub const KMS_KEY: &str = "test-key";
pub const ROOT: &str = "root";
pub const WRITER: &str = "writer";
pub const VERIFIER: &str = "verifier";
pub const CHECKER: &str = "checker";
const REGION: &str = "us-east-1";

pub struct Minio {
    pub endpoint: String,
    secret: String,
    server: Running,
    home: Project,
}

fn program(variable: &str, name: &str) -> Command {
    Command::new(env::var_os(variable).unwrap_or(name.into()))
}

impl Minio {
    pub fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let (home, secret) = (Project::new(""), format!("{:032x}", fastrand::u128(..)));
        let mut server = program("MINIO", "minio");
        server.args(["server", "--address", &address]).arg(home.path("data")).stdout(Stdio::null());
        server.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_ROOT_USER", ROOT)]);
        server.env("MINIO_ROOT_PASSWORD", &secret).env("HOME", home.path(""));
        server
            .env("MINIO_KMS_SECRET_KEY", format!("{KMS_KEY}:{}", BASE64_STANDARD.encode(&secret)));
        let minio = Self {
            endpoint: format!("http://{address}"),
            secret,
            server: home.spawn(server),
            home,
        };

        let bucket = format!("s3/{BUCKET}");
        minio.home.wait_until("MinIO", || {
            minio.mc(&["mb", "--with-lock", "--ignore-existing", &bucket]).status == 0
        });
        minio.mc(&["retention", "set", "--default", "compliance", "1d", &bucket]).expect(0);
        minio.mc(&["encrypt", "set", "sse-kms", KMS_KEY, &bucket]).expect(0);
        for identity in [WRITER, VERIFIER, CHECKER] {
            let file = format!("{identity}.json");
            let policy = fs::read_to_string(
                repository().join("examples/archive/terraform/policies").join(&file),
            );
            minio.home.write(
                &file,
                policy.unwrap().replace("${bucket_arn}", &format!("arn:aws:s3:::{BUCKET}")),
            );
            minio.mc(&["admin", "user", "add", "s3", identity, &minio.secret]).expect(0);
            minio.mc(&["admin", "policy", "create", "s3", identity, &file]).expect(0);
            minio.mc(&["admin", "policy", "attach", "s3", identity, "--user", identity]).expect(0);
        }
        let profile = |name| {
            format!("[{name}]\naws_access_key_id={name}\naws_secret_access_key={}\n", minio.secret)
        };
        minio.home.write("credentials", [ROOT, WRITER, VERIFIER, CHECKER].map(profile).concat());
        minio
    }

    /// Runs MinIO's client as root. The server's alias is `s3`.
    pub fn mc(&self, arguments: &[&str]) -> Ran {
        let host = self.endpoint.replace("//", &format!("//{ROOT}:{}@", self.secret));
        let mut mc = program("MINIO_CLIENT", "mc");
        mc.args(["--quiet", "--config-dir", "mc"]).args(arguments).current_dir(self.home.path(""));
        mc.env("MC_HOST_s3", host).env("MC_UPDATE", "off").output().unwrap().into()
    }

    /// Points a command's AWS settings at this server. Each identity is also a profile.
    pub fn as_identity(&self, identity: &str, mut command: Command) -> Command {
        command.env("AWS_ENDPOINT_URL_S3", &self.endpoint).env("AWS_REGION", REGION);
        command.env("AWS_ACCESS_KEY_ID", identity).env("AWS_SECRET_ACCESS_KEY", &self.secret);
        command.env("AWS_SHARED_CREDENTIALS_FILE", self.home.path("credentials"));
        command.env("AWS_CONFIG_FILE", self.home.path("no-config")).env_remove("AWS_SESSION_TOKEN");
        command
    }

    /// A location such as `s3://evidence/chunks`.
    pub fn store(&self, identity: &str, location: &str) -> Store {
        let auth = json!({"access_key_id": identity, "secret_access_key": self.secret});
        let options = json!({"endpoint": self.endpoint, "region": REGION, "auth": auth});
        Store::open(
            &location.parse().unwrap(),
            &serde_json::from_value(options).unwrap(),
            Path::new("."),
        )
        .unwrap()
    }

    /// Writes as root, over whatever is there. `path` is `BUCKET/KEY`.
    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        self.home.write("upload", bytes);
        self.mc(&["cp", "upload", &format!("s3/{path}")]).expect(0);
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        self.server.signal(signal);
    }
}
