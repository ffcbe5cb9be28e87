use std::fs;
use std::os::unix::fs::PermissionsExt;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{Ed25519KeyPair, RsaKeyPair};
use sealpipe_policy::{KeyFile, KeyPaths, PrivateKey, PublicKey, load_signed_config};

use crate::support::{Folder, outcome};

pub fn rsa_pkcs8() -> Vec<u8> {
    RsaKeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap().as_ref().to_vec()
}

pub fn ed25519_pkcs8() -> Vec<u8> {
    Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref().to_vec()
}

#[test]
fn a_saved_key_is_private_needs_its_password_and_is_never_replaced() {
    let folder = Folder::new();
    let key = PrivateKey::generate().unwrap();
    let paths = KeyPaths::unused(&folder.path("team.v1")).unwrap();
    key.save(&paths, b"right").unwrap();
    let mode = fs::metadata(folder.path("team.v1.key")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    assert_eq!(outcome(&KeyPaths::unused(&folder.path("team.v1"))), "unwritable");
    assert_eq!(outcome(&PrivateKey::generate().unwrap().save(&paths, b"")), "unwritable");

    let file = KeyFile::read(&paths.private).unwrap();
    assert_eq!(outcome(&file.decrypt(b"wrong")), "wrong_password");
    assert_eq!(file.decrypt(b"right").unwrap().public_key(), key.public_key());
    assert_eq!(&PublicKey::read(&paths.public).unwrap(), key.public_key());
    assert_eq!(outcome(&PublicKey::read(&paths.private)), "bad_key");
    assert_eq!(outcome(&KeyFile::read(&paths.public)), "bad_key");
}

#[test]
fn a_key_file_cannot_ask_for_unbounded_work() {
    let folder = Folder::new();
    for params in
        [r#"{"N":1073741824,"r":8,"p":1}"#, r#"{"N":0,"r":8,"p":1}"#, r#"{"N":2,"r":8,"p":99999}"#]
    {
        let nonce = "A".repeat(32);
        let json = format!(
            r#"{{"kdf":{{"name":"scrypt","params":{params},"salt":""}},
            "cipher":{{"name":"nacl/secretbox","nonce":"{nonce}"}},"ciphertext":""}}"#
        );
        let path = folder
            .write("k.key", pem::encode(&pem::Pem::new("ENCRYPTED SIGSTORE PRIVATE KEY", json)));
        assert_eq!(outcome(&KeyFile::read(&path).unwrap().decrypt(b"")), "bad_key", "{params}");
    }
}

#[test]
fn a_config_verifies_only_unchanged_and_with_its_own_key_of_any_kind() {
    for (kind, key) in [
        ("P-256", PrivateKey::generate().unwrap()),
        ("RSA", PrivateKey::from_pkcs8(&rsa_pkcs8()).unwrap()),
        ("Ed25519", PrivateKey::from_pkcs8(&ed25519_pkcs8()).unwrap()),
    ] {
        let folder = Folder::new();
        folder.key("other");
        let public = folder.write("k.pub", key.public_key().to_pem());
        let config = folder.write("c.toml", "a = 1");
        assert_eq!(outcome(&load_signed_config(&config, &public)), "unsigned", "{kind}");
        folder.signed("c.toml", b"a = 1", &[&key]);
        assert_eq!(load_signed_config(&config, &public).unwrap().bytes(), b"a = 1", "{kind}");
        let other = folder.path("other.pub");
        assert_eq!(outcome(&load_signed_config(&config, &other)), "untrusted_signer", "{kind}");
        folder.write("c.toml", "a = 2");
        assert_eq!(outcome(&load_signed_config(&config, &public)), "altered", "{kind}");
    }
}

#[test]
fn keys_and_bundles_survive_an_editor() {
    let folder = Folder::new();
    let key = folder.key("k");
    let config = folder.signed("c.toml", b"a = 1", &[&key]);
    let texts = [
        ("k.pub", key.public_key().to_pem()),
        ("c.toml.sigstore.json", key.bundle_for(b"a = 1").unwrap()),
    ];
    type Edit = fn(&str) -> String;
    let edits: [(&str, Edit); 4] = [
        ("BOM", |text| format!("\u{feff}{text}")),
        ("CRLF", |text| text.replace('\n', "\r\n")),
        ("blank lines", |text| format!("\n{}", text.replace('\n', "\n\n"))),
        ("no final newline", |text| text.trim_end().into()),
    ];
    for (case, edit) in edits {
        for (name, text) in &texts {
            folder.write(name, edit(text));
        }
        assert_eq!(outcome(&load_signed_config(&config, &folder.path("k.pub"))), "ok", "{case}");
    }
}
