//! Private keys in cosign's format: PKCS#8, sealed with scrypt and NaCl's secretbox.
//!
//! - A key file is created with mode 0600, and an existing file is never replaced.
//! - A key file cannot ask for more than 128 MiB of scrypt memory.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::encoding::{AsDer, PublicKeyX509Der};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rand::{self, SystemRandom};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256,
    RsaKeyPair,
};
use crypto_secretbox::aead::Aead;
use crypto_secretbox::{KeyInit, XSalsa20Poly1305};
use serde::{Deserialize, Serialize};
use sigstore_verify::types::{PayloadBytes as Base64, SignatureBytes};
use zeroize::Zeroizing;

use crate::public_key::{decode_pem, encode_pem};
use crate::{Cause, PublicKey, Refusal, files, signature};

const PEM_TAG: &str = "ENCRYPTED SIGSTORE PRIVATE KEY";
const OLDER_PEM_TAG: &str = "ENCRYPTED COSIGN PRIVATE KEY";
const KDF: &str = "scrypt";
const CIPHER: &str = "nacl/secretbox";
const COST: Cost = Cost { n: 1 << 16, r: 8, p: 1 };
const MAX_SCRYPT_N: u32 = 1 << 17;

pub struct PrivateKey {
    pkcs8: Zeroizing<Vec<u8>>,
    pair: Pair,
    public: PublicKey,
}

enum Pair {
    P256(EcdsaKeyPair),
    Rsa(RsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

impl PrivateKey {
    /// A new ECDSA P-256 key, the kind that every cosign version signs and verifies offline.
    pub fn generate() -> Result<Self, Refusal> {
        let pkcs8 =
            EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &SystemRandom::new());
        Self::from_pkcs8(pkcs8.map_err(crypto_failure)?.as_ref())
    }

    pub fn from_pkcs8(pkcs8: &[u8]) -> Result<Self, Refusal> {
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, pkcs8)
            .map(Pair::P256)
            .or_else(|_| RsaKeyPair::from_pkcs8(pkcs8).map(Pair::Rsa))
            .or_else(|_| Ed25519KeyPair::from_pkcs8(pkcs8).map(Pair::Ed25519))
            .map_err(|_| bad_key("not a P-256, Ed25519 or RSA (2048 to 8192 bits) key"))?;
        let public: Result<PublicKeyX509Der, _> = match &pair {
            Pair::P256(pair) => pair.public_key().as_der(),
            Pair::Rsa(pair) => pair.public_key().as_der(),
            Pair::Ed25519(pair) => pair.public_key().as_der(),
        };
        let public = PublicKey::from_der(public.map_err(crypto_failure)?.as_ref())?;
        Ok(Self { pkcs8: Zeroizing::new(pkcs8.to_vec()), pair, public })
    }

    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// Signs `contents`, and returns the text of a Sigstore v0.3 bundle.
    pub fn bundle_for(&self, contents: &[u8]) -> Result<String, Refusal> {
        Ok(signature::bundle_text(contents, &self.public, &self.sign(contents)?))
    }

    /// The bare signature: with P-256, DER over the SHA-256 of `message`.
    pub fn sign(&self, message: &[u8]) -> Result<SignatureBytes, Refusal> {
        let random = SystemRandom::new();
        let signature = match &self.pair {
            Pair::P256(pair) => pair.sign(&random, message).map(|made| made.as_ref().to_vec()),
            Pair::Ed25519(pair) => pair.try_sign(message).map(|made| made.as_ref().to_vec()),
            Pair::Rsa(pair) => {
                let mut made = vec![0; pair.public_modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &random, message, &mut made).map(|()| made)
            }
        };
        signature.map(SignatureBytes::new).map_err(crypto_failure)
    }

    /// Writes the encrypted key and its public half, or neither.
    pub fn save(&self, paths: &KeyPaths, password: &[u8]) -> Result<(), Refusal> {
        let sealed = Sealed::new(&self.pkcs8, password)?;
        let json = serde_json::to_vec(&sealed).expect("strings and numbers serialise");
        create(&paths.private, &encode_pem(PEM_TAG, &json), 0o600)?;
        create(&paths.public, &self.public.to_pem(), 0o644).inspect_err(|_| {
            let _ = fs::remove_file(&paths.private);
        })
    }
}

/// `PREFIX.key` and `PREFIX.pub`.
pub struct KeyPaths {
    pub private: PathBuf,
    pub public: PathBuf,
}

impl KeyPaths {
    /// Refuses a prefix that is in use, before anyone is asked for a password.
    pub fn unused(prefix: &Path) -> Result<Self, Refusal> {
        let [private, public] = [".key", ".pub"].map(|suffix| files::with_suffix(prefix, suffix));
        if let Some(taken) =
            [&private, &public].into_iter().find(|path| path.symlink_metadata().is_ok())
        {
            return Err(Cause::Unwritable.because(
                format!("{} already exists, and a key is never overwritten", taken.display()),
                "choose another --output-key-prefix",
            ));
        }
        Ok(Self { private, public })
    }
}

fn create(path: &Path, text: &str, mode: u32) -> Result<(), Refusal> {
    let write = || -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).inspect_err(|_| {
            let _ = fs::remove_file(path);
        })
    };
    write().map_err(|error| files::unwritable(path, error))
}

/// A private key that has been read but not yet decrypted.
pub struct KeyFile {
    path: PathBuf,
    sealed: Sealed,
}

impl KeyFile {
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        let text = files::read_text(path)?;
        let sealed = Sealed::parse(&text).map_err(|refusal| refusal.about(path.display()))?;
        Ok(Self { path: path.into(), sealed })
    }

    pub fn decrypt(&self, password: &[u8]) -> Result<PrivateKey, Refusal> {
        self.sealed
            .open(password)
            .and_then(|pkcs8| PrivateKey::from_pkcs8(&pkcs8))
            .map_err(|refusal| refusal.about(self.path.display()))
    }
}

#[derive(Serialize, Deserialize)]
struct Sealed {
    kdf: Kdf,
    cipher: Cipher,
    ciphertext: Base64,
}

#[derive(Serialize, Deserialize)]
struct Kdf {
    name: String,
    params: Cost,
    salt: Base64,
}

#[derive(Serialize, Deserialize)]
struct Cost {
    #[serde(rename = "N")]
    n: u32,
    r: u32,
    p: u32,
}

#[derive(Serialize, Deserialize)]
struct Cipher {
    name: String,
    nonce: Base64,
}

impl Sealed {
    fn new(pkcs8: &[u8], password: &[u8]) -> Result<Self, Refusal> {
        let (mut salt, mut nonce) = ([0; 32], [0; 24]);
        rand::fill(&mut salt).and_then(|()| rand::fill(&mut nonce)).map_err(crypto_failure)?;
        let kdf = Kdf { name: KDF.into(), params: COST, salt: Base64::from_bytes(&salt) };
        let ciphertext = kdf.cipher(password)?.encrypt(&nonce.into(), pkcs8);
        Ok(Self {
            kdf,
            cipher: Cipher { name: CIPHER.into(), nonce: Base64::from_bytes(&nonce) },
            ciphertext: ciphertext.map_err(|_| crypto_failure(Unspecified))?.into(),
        })
    }

    fn parse(text: &[u8]) -> Result<Self, Refusal> {
        let block = decode_pem(text).pop().ok_or_else(|| bad_key("not a PEM private key"))?;
        match block.tag() {
            PEM_TAG | OLDER_PEM_TAG => serde_json::from_slice(block.contents())
                .ok()
                .filter(|sealed: &Self| sealed.kdf.name == KDF && sealed.cipher.name == CIPHER)
                .ok_or_else(damaged),
            "PUBLIC KEY" => Err(bad_key("this is a public key")),
            _ => Err(bad_key("not a key in cosign's encrypted format")),
        }
    }

    fn open(&self, password: &[u8]) -> Result<Zeroizing<Vec<u8>>, Refusal> {
        let nonce: [u8; 24] = self.cipher.nonce.as_bytes().try_into().map_err(|_| damaged())?;
        let pkcs8 = self.kdf.cipher(password)?.decrypt(&nonce.into(), self.ciphertext.as_bytes());
        pkcs8.map(Zeroizing::new).map_err(|_| {
            Cause::WrongPassword.because(
                "the password is wrong, or the key is damaged",
                "set COSIGN_PASSWORD to the password that the key was made with",
            )
        })
    }
}

impl Kdf {
    fn cipher(&self, password: &[u8]) -> Result<XSalsa20Poly1305, Refusal> {
        let Cost { n, r, p } = self.params;
        if !n.is_power_of_two() || n > MAX_SCRYPT_N || (r, p) != (COST.r, COST.p) {
            return Err(bad_key("the key asks for scrypt parameters that cosign does not use"));
        }
        let params = scrypt::Params::new(n.ilog2() as u8, r, p).map_err(|_| damaged())?;
        let mut key = Zeroizing::new([0; 32]);
        scrypt::scrypt(password, self.salt.as_bytes(), &params, &mut *key)
            .map_err(|_| damaged())?;
        Ok(XSalsa20Poly1305::new((&*key).into()))
    }
}

fn damaged() -> Refusal {
    bad_key("the encrypted key is damaged")
}

fn bad_key(problem: &str) -> Refusal {
    Cause::BadKey.because(
        problem,
        "name a .key file from `sealpipe keygen`, `cosign generate-key-pair` or `cosign import-key-pair`",
    )
}

fn crypto_failure(_: Unspecified) -> Refusal {
    Cause::BadKey.because("the cryptographic library failed", "check the system's random source")
}
