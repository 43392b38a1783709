//! The packages: an archive, a Debian package, and the crates.

mod deployments;
mod notices;
mod verify;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{cargo, root, succeed};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Then install these outside the checkout, and capture and replay with each [default: all]
    #[arg(long, value_name = "PART", num_args = 0..)]
    verify: Option<Vec<verify::Part>>,
    /// `dev` tries the packaging without waiting for a release build
    #[arg(long, value_parser = ["release", "dev"], default_value = "release")]
    profile: String,
}

struct Packages {
    /// Cargo's target folder.
    target: PathBuf,
    archive: PathBuf,
    deb: PathBuf,
    /// By name.
    crates: Vec<(String, PathBuf)>,
}

/// What it printed. A failure quotes all of that.
fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let ended = command.output().with_context(|| format!("cannot run {name}; see docs/install.md"))?;
    let [out, err] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(ended.status.success(), "{name} failed:\n{out}{err}");
    Ok(out.trim().into())
}

/// Runs `script` in `folder`, with the checkout in `$source`.
fn shell(folder: &Path, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-euc", script]).current_dir(folder).env("source", root());
    shell
}

/// Fills `prefix` as `/usr` or `/usr/local` would be.
fn stage(prefix: &Path, target: &Path, metadata: &Value, profile: &str) -> Result<()> {
    let binary = crate::build(profile)?;
    succeed(&mut cargo(&["build", "--workspace", "--features", "xtask/manual", "--example", "manual"]))?;
    succeed(Command::new(target.join("debug/examples/manual")).arg(prefix.join("share")))?;
    let script = r#"
        install -D --strip "$binary" bin/lazaret
        install -D -t lib/systemd/system -m 644 "$source/deploy/systemd/lazaret.service"
        install -D -t share/doc/lazaret -m 644 "$source/README.md" "$source"/LICENSE-*
        cp -R "$source/docs" "$source/deploy" "$source/monitoring" share/doc/lazaret
        rm -r share/doc/lazaret/deploy/debian
        gzip -9n share/man/man1/*"#;
    output(shell(prefix, script).env("binary", binary))?;
    fs::write(prefix.join("share/doc/lazaret/THIRD-PARTY"), notices::collect(metadata)?)?;
    output(&mut shell(prefix, "chmod -R u=rwX,go=rX .")).map(drop)
}

/// `work/root/usr` is staged already. Gives the package.
fn build_deb(work: &Path, folder: &Path, package: &Value) -> Result<PathBuf> {
    // dpkg-shlibdeps wants to be in a source package.
    let libraries = "mkdir debian; touch debian/control; dpkg-shlibdeps -O root/usr/bin/lazaret";
    let libraries = output(&mut shell(work, libraries))?.replace("shlibs:Depends=", "");
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?;
    let size = output(&mut shell(work, "du -sk --apparent-size root | cut -f1"))?;
    let maintainer = match std::env::var("LAZARET_MAINTAINER") {
        Ok(given) => given,
        Err(_) => output(&mut shell(root(), "git log -1 --format='%an <%ae>'"))
            .context("set LAZARET_MAINTAINER to `Name <address>`")?,
    };
    let summary = package["description"].as_str().unwrap();
    let control = format!(
        "Package: lazaret\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: {maintainer}\n\
         Installed-Size: {size}\nDepends: adduser, {libraries}\nRecommends: ca-certificates\n\
         Section: net\nPriority: optional\nDescription: {summary}\n \
         Lazaret takes dead letters from RabbitMQ and ActiveMQ Classic into a vault.\n \
         This package has the command, and a service that watches brokers.\n"
    );
    let deb = folder.join(format!("lazaret_{VERSION}_{architecture}.deb"));
    let script = r#"
        cp -R "$source/deploy/debian" root/DEBIAN
        printf %s "$control" > root/DEBIAN/control
        install -D -t root/etc/lazaret -m 644 "$source/deploy/systemd/lazaret.toml"
        { echo "Lazaret is under the MIT licence or /usr/share/common-licenses/Apache-2.0, at your option."
          echo "THIRD-PARTY has the licences of its libraries."; echo; cat "$source/LICENSE-MIT"
        } > root/usr/share/doc/lazaret/copyright
        (cd root; find usr -type f -exec md5sum {} + > DEBIAN/md5sums)
        chmod -R u=rwX,go=rX root
        dpkg-deb --root-owner-group -Zxz --build root "$deb""#;
    output(shell(work, script).env("control", control).env("deb", &deb))?;
    Ok(deb)
}

fn package_crates(publishable: &[&Value], target: &Path, folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut package = cargo(&["package", "--quiet", "--locked", "--offline", "--no-verify", "--allow-dirty"]);
    for own in publishable {
        ensure!(own["license"].is_string(), "{} needs `license.workspace = true`", own["manifest_path"]);
        package.args(["--package", own["name"].as_str().unwrap()]);
    }
    succeed(&mut package)?;
    let keep = |own: &&Value| {
        let [name, version] = ["name", "version"].map(|field| own[field].as_str().unwrap());
        let file = format!("{name}-{version}.crate");
        fs::rename(target.join("package").join(&file), folder.join(&file))?;
        Ok((name.into(), folder.join(file)))
    };
    publishable.iter().map(keep).collect()
}

fn build(profile: &str) -> Result<Packages> {
    let listed = output(&mut cargo(&["metadata", "--format-version=1", "--filter-platform=host-tuple"]))?;
    let metadata: Value = serde_json::from_str(&listed)?;
    let target = PathBuf::from(metadata["target_directory"].as_str().unwrap());
    let all = metadata["packages"].as_array().unwrap().iter();
    let publishable: Vec<_> = all.filter(|own| own["source"].is_null() && own["publish"].is_null()).collect();
    let (folder, work) = (target.join("dist"), tempfile::tempdir()?);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    let crates = package_crates(&publishable, &target, &folder)?;

    stage(&work.path().join("root/usr"), &target, &metadata, profile)?;
    let name = format!("lazaret-{VERSION}-{}-{}", std::env::consts::ARCH, std::env::consts::OS);
    let archive = folder.join(format!("{name}.tar.gz"));
    let pack =
        r#"tar -czf "$archive" --owner=0 --group=0 --sort=name --transform "s/^usr/$name/" -C root usr"#;
    output(shell(work.path(), pack).env("archive", &archive).env("name", name))?;
    let main = publishable.iter().find(|own| own["name"] == "lazaret").unwrap();
    let deb = build_deb(work.path(), &folder, main)?;
    println!(
        "In {}:\n{}",
        folder.display(),
        output(&mut shell(&folder, "sha256sum -- * > SHA256SUMS; du -h -- *"))?
    );
    Ok(Packages { target, archive, deb, crates })
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let packages = build(&arguments.profile)?;
    arguments.verify.as_ref().map_or(Ok(()), |parts| verify::run(&packages, parts))
}
