//! Each language's formatter, linter and type checker, with warnings denied.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{debian, ebpf};

pub fn run(sh: &Shell) -> Result<()> {
    debian::install(
        sh,
        "linting",
        &[
            "checkstyle",
            "eslint",
            "flake8",
            "git",
            "golang-go",
            "mypy",
            "node-typescript",
            // mypy reads its types.
            "python3-tornado",
            "shellcheck",
        ],
    )?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --check --manifest-path rperf-ebpf/Cargo.toml").run()?;

    let shell = cmd!(sh, "git ls-files .ci/run */tools/run *.sh").read()?;
    let shell = shell.lines();
    cmd!(sh, "shellcheck {shell...}").run()?;

    for script in cmd!(sh, "git ls-files *.js").read()?.lines() {
        // Where Debian keeps its modules, which another build of Node.js does not know.
        let _modules = sh.push_env("NODE_PATH", "/usr/share/nodejs");
        cmd!(sh, "eslint --format unix --max-warnings 0 {script}").run()?;
        cmd!(sh, "tsc --noEmit --allowJs --checkJs --strict --target es2020 {script}").run()?;
    }

    for program in cmd!(sh, "git ls-files *.go").read()?.lines() {
        let changes = cmd!(sh, "gofmt -d {program}").read()?;
        ensure!(changes.is_empty(), "gofmt would change {program}:\n{changes}");
        cmd!(sh, "go vet {program}").run()?;
    }

    // Debian's Python has the linters, whichever comes first in PATH.
    for script in cmd!(sh, "git ls-files *.py").read()?.lines() {
        cmd!(sh, "/usr/bin/python3 -m flake8 --max-line-length 110 {script}").run()?;
        cmd!(sh, "/usr/bin/python3 -m mypy --strict --cache-dir target/mypy {script}").run()?;
    }

    // javac's own warnings are denied where the tests compile these.
    let java = cmd!(sh, "git ls-files *.java").read()?;
    let java = java.lines();
    cmd!(sh, "checkstyle -c tests/workloads/java/checkstyle.xml {java...}").run()?;

    // These are outside the workspace.
    for folder in ["tokio/newest", "real/tokio"] {
        let manifest = format!("--manifest-path=tests/workloads/{folder}/Cargo.toml");
        cmd!(sh, "cargo fmt --check {manifest}").run()?;
        cmd!(
            sh,
            "cargo clippy --locked {manifest} --target-dir target/workloads/lint -- -Dwarnings"
        )
        .run()?;
    }

    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -Dwarnings").run()?;
    ebpf::clippy(sh)
}
