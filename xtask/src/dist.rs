//! Packs a binary into a tarball and a .deb, which hold the same files.
//!
//! Times come from `SOURCE_DATE_EPOCH` or the last commit, so one binary always gives the same bytes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

use crate::workspace;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MANUAL: &str = "usr/share/doc/sealpipe";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/sealpipe"),
    ("fish", "usr/share/fish/vendor_completions.d/sealpipe.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_sealpipe"),
];

pub fn pack(binary: &Path, out: &Path) -> anyhow::Result<()> {
    let binary = binary.canonicalize().with_context(|| format!("no {}", binary.display()))?;
    let says = output(Command::new(&binary).arg("--version"))?;
    ensure!(
        says == format!("sealpipe {VERSION}"),
        "the binary is `{says}`, not sealpipe {VERSION}"
    );
    let epoch = match std::env::var("SOURCE_DATE_EPOCH") {
        Ok(epoch) => epoch,
        Err(_) => {
            output(Command::new("git").args(["log", "-1", "--format=%ct"]).current_dir(workspace()))
                .context("outside a git checkout, set SOURCE_DATE_EPOCH")?
        }
    };
    fs::create_dir_all(out)?;
    let (out, scratch) = (out.canonicalize()?, tempfile::tempdir()?);
    let name = format!("sealpipe-{VERSION}-{}-linux", std::env::consts::ARCH);
    let root = scratch.path().join(&name);
    lay_out(&binary, &root)?;

    let tarball = format!("{name}.tar.gz");
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.arg(format!("--mtime=@{epoch}")).arg("--file").arg(out.join(&tarball));
    output(tar.arg(&name).current_dir(scratch.path()))?;
    let deb = deb(&root, scratch.path(), &out, &epoch)?;

    let mut sums = String::new();
    for file in [tarball, deb] {
        sums += &format!("{}  {file}\n", hex::encode(Sha256::digest(fs::read(out.join(&file))?)));
        println!("{}", out.join(file).display());
    }
    Ok(fs::write(out.join("SHA256SUMS"), sums)?)
}

fn lay_out(binary: &Path, root: &Path) -> anyhow::Result<()> {
    let installed = root.join("usr/bin/sealpipe");
    copy(binary, &installed)?;
    output(Command::new("strip").arg(&installed))?;
    for (from, to) in [
        ("packaging/sealpipe.toml", "etc/sealpipe/sealpipe.toml"),
        ("packaging/sealpipe.service", "lib/systemd/system/sealpipe.service"),
        ("packaging/debian/copyright", &format!("{MANUAL}/copyright")),
        ("LICENSE", &format!("{MANUAL}/LICENSE")),
        ("README.md", &format!("{MANUAL}/README.md")),
        ("docs", &format!("{MANUAL}/docs")),
    ] {
        copy(&workspace().join(from), &root.join(to))?;
    }
    for (shell, path) in COMPLETIONS {
        let script = output(Command::new(binary).args(["completions", shell]))?;
        write(&root.join(path), script + "\n")?;
    }
    set_modes(root)
}

/// Returns the name of the file.
fn deb(root: &Path, scratch: &Path, out: &Path, epoch: &str) -> anyhow::Result<String> {
    // dpkg-shlibdeps runs only in a source package.
    write(&scratch.join("debian/control"), "")?;
    let mut shlibdeps = Command::new("dpkg-shlibdeps");
    let libraries =
        output(shlibdeps.arg("-O").arg(root.join("usr/bin/sealpipe")).current_dir(scratch))?;
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?;
    // For dpkg, only a tilde marks a pre-release.
    let version = VERSION.replacen('-', "~", 1);
    let sizes =
        output(Command::new("du").args(["--summarize", "--apparent-size", "-k"]).arg(root))?;
    let templates = workspace().join("packaging/debian");
    let control = fs::read_to_string(templates.join("control"))?
        .replace("@VERSION@", &version)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@KIB@", sizes.split_whitespace().next().unwrap_or_default())
        .replace("@LIBRARIES@", libraries.trim_start_matches("shlibs:Depends="));
    write(&root.join("DEBIAN/control"), control)?;
    for name in ["conffiles", "postinst", "postrm", "prerm"] {
        copy(&templates.join(name), &root.join("DEBIAN").join(name))?;
    }
    set_modes(root)?;
    let name = format!("sealpipe_{version}_{architecture}.deb");
    let mut build = Command::new("dpkg-deb");
    build.args(["--root-owner-group", "-Zxz", "--build"]).arg(root).arg(out.join(&name));
    output(build.env("SOURCE_DATE_EPOCH", epoch)).map(|_| name)
}

fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        });
    }
    write(to, "")?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
    fs::create_dir_all(path.parent().expect("it is below the scratch folder"))?;
    Ok(fs::write(path, contents)?)
}

/// Whatever the umask was, all can read and only the owner can write.
fn set_modes(path: &Path) -> anyhow::Result<()> {
    let is_executable = fs::metadata(path)?.permissions().mode() & 0o100 != 0;
    fs::set_permissions(
        path,
        PermissionsExt::from_mode(if is_executable { 0o755 } else { 0o644 }),
    )?;
    fs::read_dir(path).into_iter().flatten().try_for_each(|entry| set_modes(&entry?.path()))
}

fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| {
        format!("cannot run {program}; packing needs git, GNU tar, binutils and dpkg-dev")
    })?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}
