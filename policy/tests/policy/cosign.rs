//! Real cosign, found through `COSIGN2` and `COSIGN3`, and `docker-registry` on PATH.
//!
//! The flags and the empty local TUF mirror keep cosign from contacting Sigstore's services.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use sealpipe_policy::{
    DockerConfig, KeyFile, KeyPaths, PrivateKey, PublicKey, Reference, push_module,
};

use crate::keys::{ed25519_pkcs8, rsa_pkcs8};
use crate::support::{Folder, module, outcome};

const PASSWORD: &str = "test";
const OFFLINE_3: &str = "--signing-config sc.json --trusted-root tr.json";

struct Cosign(Folder);

impl Cosign {
    fn new() -> Self {
        let cosign = Self(Folder::new());
        fs::create_dir(cosign.0.path("tuf")).unwrap();
        cosign.0.write("tuf/remote.json", format!(r#"{{"mirror":"{}"}}"#, cosign.mirror()));
        cosign.run(3, "signing-config create --out sc.json");
        cosign.run(3, "trusted-root create --out tr.json");
        cosign
    }

    fn mirror(&self) -> String {
        format!("file://{}", self.0.path("tuf").display())
    }

    fn try_run(&self, version: u8, arguments: &str) -> Result<(), String> {
        let variable = format!("COSIGN{version}");
        let program =
            env::var_os(&variable).unwrap_or_else(|| panic!("{variable} names cosign {version}"));
        let output = Command::new(program)
            .args(arguments.split(' '))
            .current_dir(self.0.path(""))
            .env("COSIGN_PASSWORD", PASSWORD)
            .env("TUF_ROOT", self.0.path("tuf"))
            .env("TUF_MIRROR", self.mirror())
            .env("DOCKER_CONFIG", self.0.path(""))
            .output()
            .unwrap();
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        }
    }

    fn run(&self, version: u8, arguments: &str) {
        self.try_run(version, arguments)
            .unwrap_or_else(|error| panic!("cosign {version} {arguments}: {error}"));
    }

    fn import(&self, version: u8, name: &str, pkcs8: Vec<u8>) {
        self.0.write("plain.pem", pem::encode(&pem::Pem::new("PRIVATE KEY", pkcs8)));
        self.run(version, &format!("import-key-pair --key plain.pem --output-key-prefix {name}"));
    }

    /// Has sealpipe write `NAME.key` and `NAME.pub`.
    fn save(&self, name: &str, key: PrivateKey) -> PrivateKey {
        key.save(&KeyPaths::unused(&self.0.path(name)).unwrap(), PASSWORD.as_bytes()).unwrap();
        key
    }
}

#[test]
#[ignore = "needs cosign"]
fn sealpipe_verifies_what_cosign_signs_with_keys_that_sealpipe_wrote() {
    let cosign = Cosign::new();
    let folder = &cosign.0;
    cosign.save("p256", PrivateKey::generate().unwrap());
    cosign.save("rsa", PrivateKey::from_pkcs8(&rsa_pkcs8()).unwrap());
    for (key, other) in [("p256", "rsa"), ("rsa", "p256")] {
        let trust = folder.trust(&format!("modules.keys = ['{key}.pub']"));
        let stranger = folder.trust(&format!("modules.keys = ['{other}.pub']"));
        for (version, flags) in [
            (3, OFFLINE_3),
            (3, "--use-signing-config=false --tlog-upload=false --new-bundle-format=false"),
            (2, "--tlog-upload=false"),
            (2, "--tlog-upload=false --new-bundle-format"),
        ] {
            let path = folder.write("m.wasm", module("geo", "1.0.0", ""));
            cosign.run(
                version,
                &format!(
                    "sign-blob -y --key {key}.key {flags} --bundle m.wasm.sigstore.json m.wasm"
                ),
            );
            let case = format!("{key}, cosign {version} {flags}");
            assert_eq!(outcome(&trust.load_module(&path)), "ok", "{case}");
            assert_eq!(outcome(&stranger.load_module(&path)), "untrusted_signer", "{case}");
            folder.write("m.wasm", module("geo", "1.0.1", ""));
            assert!(trust.load_module(&path).is_err(), "{case}");
            fs::remove_file(folder.path("m.wasm.sigstore.json")).unwrap();
        }
    }
}

#[test]
#[ignore = "needs cosign"]
fn cosign_verifies_what_sealpipe_signs_with_keys_that_cosign_wrote() {
    for (version, flags) in [(3, ""), (2, " --new-bundle-format --trusted-root tr.json")] {
        let cosign = Cosign::new();
        let folder = &cosign.0;
        cosign.run(version, "generate-key-pair --output-key-prefix p256");
        cosign.import(version, "rsa", rsa_pkcs8());
        cosign.import(version, "ed25519", ed25519_pkcs8());
        for name in ["p256", "rsa", "ed25519"] {
            let file = KeyFile::read(&folder.path(&format!("{name}.key"))).unwrap();
            let key = file.decrypt(PASSWORD.as_bytes()).unwrap();
            assert_eq!(
                key.public_key(),
                &PublicKey::read(&folder.path(&format!("{name}.pub"))).unwrap()
            );
            folder.signed("f", b"signed", &[&key]);
            let verify = format!(
                "verify-blob --key {name}.pub --bundle f.sigstore.json --insecure-ignore-tlog{flags} f"
            );
            cosign.run(version, &verify);
            folder.write("f", "altered");
            assert!(cosign.try_run(version, &verify).is_err(), "cosign {version}, {name}");
        }
    }
}

#[test]
#[ignore = "needs cosign"]
fn an_attestation_about_a_module_does_not_admit_it() {
    let cosign = Cosign::new();
    cosign.save("k", PrivateKey::generate().unwrap());
    let path = cosign.0.write("m.wasm", module("geo", "1.0.0", ""));
    cosign.0.write("review.json", r#"{"passed":false}"#);
    let trust = cosign.0.trust("modules.keys = ['k.pub']");
    for (version, flags) in [(3, OFFLINE_3), (2, "--tlog-upload=false")] {
        let attest =
            "attest-blob -y --key k.key --predicate review.json --type https://review.example/v1";
        cosign.run(version, &format!("{attest} {flags} --bundle m.wasm.sigstore.json m.wasm"));
        assert_eq!(outcome(&trust.load_module(&path)), "not_a_signature", "cosign {version}");
    }
}

struct DockerRegistry {
    process: Child,
    address: String,
}

impl DockerRegistry {
    fn start(folder: &Folder) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let storage = format!(
            "storage: {{filesystem: {{rootdirectory: {}}}}}",
            folder.path("registry").display()
        );
        let config = folder.write(
            "registry.yml",
            format!("version: 0.1\n{storage}\nhttp: {{addr: '{address}'}}\n"),
        );
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(config).stdout(Stdio::null()).stderr(Stdio::null());
        let mut registry =
            Self { process: command.spawn().expect("docker-registry is on PATH"), address };
        while TcpStream::connect(&registry.address).is_err() {
            assert!(registry.process.try_wait().unwrap().is_none(), "docker-registry stopped");
            thread::sleep(Duration::from_millis(50));
        }
        registry
    }
}

impl Drop for DockerRegistry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs cosign and docker-registry"]
fn signatures_in_a_registry_work_in_both_directions_and_through_an_outage() {
    let cosign = Cosign::new();
    let folder = &cosign.0;
    let registry = DockerRegistry::start(folder);
    let [ours, ..] =
        ["ours", "two", "three"].map(|name| cosign.save(name, PrivateKey::generate().unwrap()));
    let (wasm, docker) = (module("geo", "1.0.0", ""), DockerConfig::default());
    let untagged = format!("oci://{}/team/geo", registry.address);
    let pushed = push_module(&wasm, &untagged.parse().unwrap(), &ours, &docker).unwrap();
    let image = format!("{}/team/geo@{}", registry.address, pushed.digest().unwrap());
    let verify = |version, key: &str| {
        cosign.try_run(version, &format!("verify --key {key}.pub --insecure-ignore-tlog {image}"))
    };
    for version in [2, 3] {
        assert_eq!(verify(version, "ours"), Ok(()), "cosign {version}");
        assert!(verify(version, "two").is_err(), "cosign {version}");
    }

    let tag: Reference = format!("{untagged}:1.0.0").parse().unwrap();
    let pull = |table: &str| folder.trust(table).pull_module(&tag, &folder.path("cache"), &docker);
    for (version, key, flags) in [(2, "two", "--tlog-upload=false"), (3, "three", OFFLINE_3)] {
        let table = format!("modules.keys = ['{key}.pub']");
        assert_eq!(outcome(&pull(&table)), "untrusted_signer", "cosign {version}");
        cosign.run(version, &format!("sign -y --key {key}.key {flags} {image}"));
        assert_eq!(pull(&table).unwrap().bytes(), wasm, "cosign {version}");
    }

    drop(registry);
    let all = pull("modules = { keys = ['ours.pub', 'two.pub', 'three.pub'], threshold = 3 }");
    assert_eq!(all.unwrap().bytes(), wasm);
}
