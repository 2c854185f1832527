//! Debug files from Debian's `debuginfod`, and from servers that misbehave.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use rperf_tests::*;

use super::{assert_fully_named, shell};
use crate::lock::rows;

const BUILD_ID: &str = "ab0123456789abcdef0123456789abcdef012345";
const NOBODY: u32 = 65534;

/// Leaves a stripped `ledger` in `folder`, and its debug file in `served`.
fn ship(folder: &Path) -> Result<()> {
    needs_root()?;
    let program =
        Workload::new("names/ledger")?.flags(&format!("-Wl,--build-id=0x{BUILD_ID}")).build()?;
    fs::copy(program, folder.join("ledger"))?;
    shell(
        folder,
        "mkdir served; objcopy --only-keep-debug ledger served/ledger.debug; strip ledger",
    )
}

fn cached(folder: &Path) -> PathBuf {
    folder.join("cache").join(BUILD_ID).join("debuginfo")
}

/// `rperf` is a command that runs rperf. It gets no proxy from the environment.
fn watch(mut rperf: Command, folder: &Path, urls: &str, limit: (&str, &str)) -> Result<Finished> {
    rperf.args("lock --user --format json -- ./ledger".split(' ')).current_dir(folder).env_clear();
    rperf.env("PATH", std::env::var("PATH")?).env("DEBUGINFOD_CACHE_PATH", folder.join("cache"));
    rperf.env("DEBUGINFOD_URLS", urls).env(limit.0, limit.1).succeed()
}

fn warning(run: &Finished, start: &str) -> Result<String> {
    let report = run.json()?;
    let mut warnings = rows(&report, "warnings").iter().filter_map(Value::as_str);
    let found = warnings.find(|warning| warning.starts_with(start));
    Ok(found.with_context(|| format!("no warning {start:?} in {report:#}"))?.into())
}

e2e!(a_stripped_program_is_named_through_debuginfod_and_then_from_the_cache);
fn a_stripped_program_is_named_through_debuginfod_and_then_from_the_cache() -> Result<()> {
    const URL: &str = "http://localhost:8002";
    let folder = temp_dir()?;
    let folder = folder.path();
    ship(folder)?;
    needs_program("debuginfod")?;
    // It listens on all interfaces, so it gets a network that has only loopback.
    let serve = "ip link set lo up; echo up; exec debuginfod -d :memory: -p 8002 -c 1 -F served";
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "sh", "-ec", serve]).env_remove("DEBUGINFOD_URLS").env("HOME", folder);
    let server = unshare.current_dir(folder).start()?;
    server.wait_for("up")?;
    let network = format!("--net=/proc/{}/ns/net", server.pid());
    let beside_server = |program: &Path| {
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(&network).arg(program);
        nsenter
    };
    wait_until("debuginfod has found the file", || {
        let mut find = beside_server(&needs_program("debuginfod-find")?);
        find.env_clear().env("DEBUGINFOD_URLS", URL);
        let own_cache = temp_dir()?;
        let find =
            find.env("DEBUGINFOD_CACHE_PATH", own_cache.path()).args(["debuginfo", BUILD_ID]);
        Ok(find.output()?.status.success())
    })?;
    let run = |urls, limit| watch(beside_server(&rperf_path()), folder, urls, limit);
    let usual = ("DEBUGINFOD_MAXSIZE", "");

    let unasked = warning(&run("", usual)?, "no symbols in ledger")?;
    assert!(unasked.contains(BUILD_ID) && unasked.contains("DEBUGINFOD_URLS"), "{unasked}");
    let too_large = warning(&run(URL, ("DEBUGINFOD_MAXSIZE", "1000"))?, "debuginfod failed")?;
    assert!(too_large.contains("DEBUGINFOD_MAXSIZE"), "{too_large}");
    assert!(!cached(folder).exists());

    let downloaded = run(URL, usual)?;
    assert_fully_named(&downloaded.json()?)?;
    assert!(downloaded.stderr.contains("downloading debug info for ledger"));
    assert_eq!(fs::read(cached(folder))?, fs::read(folder.join("served/ledger.debug"))?);
    let again = run("http://localhost:8003", usual)?;
    assert!(!again.stderr.contains("download"), "{}", again.stderr);
    assert_fully_named(&again.json()?)
}

/// A server on loopback that gives each request this reply, and then keeps silent.
fn replying(reply: Vec<u8>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]).and_then(|_| client.write_all(&reply));
            let _ = client.read_to_end(&mut Vec::new());
        }
    });
    Ok(url)
}

fn sending(file: &[u8], promised: usize) -> Result<String> {
    replying(
        [format!("HTTP/1.1 200 OK\r\nContent-Length: {promised}\r\n\r\n").as_bytes(), file]
            .concat(),
    )
}

e2e!(a_silent_or_wrong_debuginfod_server_costs_only_its_names);
fn a_silent_or_wrong_debuginfod_server_costs_only_its_names() -> Result<()> {
    let folder = temp_dir()?;
    let folder = folder.path();
    ship(folder)?;
    let (right, other) =
        (fs::read(folder.join("served/ledger.debug"))?, fs::read(workload("names/ledger")?)?);
    let failing = [
        replying(Vec::new())?,
        sending(&right[..500], right.len())?,
        sending(&other, other.len())?,
    ];
    let run = watch(rperf(""), folder, &failing.join(" "), ("DEBUGINFOD_TIMEOUT", "1"))?;
    for (url, cause) in failing.iter().zip(["timeout", "broke off", "another build id"]) {
        let warning = warning(&run, &format!("debuginfod failed: {url} for ledger"))?;
        assert!(warning.contains(cause), "{warning}");
    }
    warning(&run, "no symbols in ledger")?;
    assert!(!cached(folder).exists());
    Ok(())
}

e2e!(root_does_not_write_through_another_users_link_in_the_debuginfod_cache);
fn root_does_not_write_through_another_users_link_in_the_debuginfod_cache() -> Result<()> {
    let folder = temp_dir()?;
    let folder = folder.path();
    ship(folder)?;
    shell(folder, "mkdir cache guarded")?;
    symlink(folder.join("guarded"), folder.join("cache").join(BUILD_ID))?;
    lchown(folder.join("cache").join(BUILD_ID), Some(NOBODY), None)?;
    let file = fs::read(folder.join("served/ledger.debug"))?;
    let run = watch(rperf(""), folder, &sending(&file, file.len())?, ("DEBUGINFOD_TIMEOUT", ""))?;
    assert_fully_named(&run.json()?)?;
    assert_eq!(fs::read_dir(folder.join("guarded"))?.count(), 0);
    assert!(warning(&run, "debuginfod failed")?.contains("another user"));
    Ok(())
}

e2e!(a_server_under_ima_enforcing_is_not_asked);
fn a_server_under_ima_enforcing_is_not_asked() -> Result<()> {
    let folder = temp_dir()?;
    let folder = folder.path();
    ship(folder)?;
    let file = fs::read(folder.join("served/ledger.debug"))?;
    let url = sending(&file, file.len())?;
    let run = |urls: String| watch(rperf(""), folder, &urls, ("DEBUGINFOD_TIMEOUT", ""));
    let strict = format!("ima:enforcing {url} ima:ignore");

    let refused = run(strict.clone())?;
    let cure = warning(&refused, &format!("debuginfod failed: {url} for ledger"))?;
    assert!(cure.contains(&format!("debuginfod-find debuginfo {BUILD_ID}")), "{cure}");
    warning(&refused, "no symbols in ledger")?;
    assert!(!cached(folder).exists());

    assert_fully_named(&run(format!("ima:enforcing ima:ignore {url}"))?.json()?)?;
    assert_fully_named(&run(strict)?.json()?)
}
