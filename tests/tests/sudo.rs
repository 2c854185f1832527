//! Under sudo, what rperf makes belongs to the user who called it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::path::Path;
use std::process::Command;

use rperf_tests::*;

const CALLER: u32 = 65534;
const STRANGER: u32 = 4321;

fn under_sudo(arguments: &str) -> Result<Command> {
    needs_root()?;
    let mut command = rperf(arguments);
    command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534"), ("SUDO_USER", "nobody")]);
    Ok(command)
}

e2e!(written_files_belong_to_the_caller);
fn written_files_belong_to_the_caller() -> Result<()> {
    let folder = temp_dir()?;
    for (arguments, file) in [
        ("lock record -- true", "rperf-lock.json"),
        ("c2c record -o c2c.json -- true", "c2c.json"),
        ("stat -o stat.txt -- true", "stat.txt"),
        ("report rperf-lock.json --format html --output lock.html", "lock.html"),
    ] {
        under_sudo(arguments)?.current_dir(&folder).succeed()?;
        let written = fs::metadata(folder.path().join(file))?;
        assert_eq!((written.uid(), written.gid()), (CALLER, CALLER), "{file}");
        assert_eq!(written.mode() & 0o777, 0o600, "{file}");
    }
    Ok(())
}

fn write_report(to: &Path) -> Result<Finished> {
    under_sudo("report --output")?.arg(to).arg(fixture("saved/lock-1.json")).run()
}

fn plant(link: &Path, target: &Path, owner: u32) -> Result<()> {
    symlink(target, link)?;
    Ok(lchown(link, Some(owner), Some(owner))?)
}

e2e!(no_link_redirects_what_root_writes);
fn no_link_redirects_what_root_writes() -> Result<()> {
    needs_root()?;
    for planter in [STRANGER, CALLER] {
        let (open, closed) = (temp_dir()?, tempfile::tempdir()?);
        let (open, precious) = (open.path(), closed.path().join("precious"));
        fs::write(&precious, "root's")?;
        plant(&open.join("file"), &precious, planter)?;
        plant(&open.join("dangling"), &closed.path().join("new"), planter)?;
        plant(&open.join("man"), closed.path(), planter)?;
        for path in ["file", "dangling", "man/precious", "man/new"] {
            let refused = write_report(&open.join(path))?.exited_with(1)?;
            assert!(refused.stderr.contains("link"), "{refused}");
        }
        under_sudo("manual")?.arg(open).run()?.exited_with(1)?;
        assert_eq!(fs::read_to_string(&precious)?, "root's");
        assert_eq!((fs::metadata(&precious)?.uid(), fs::read_dir(&closed)?.count()), (0, 1));
    }
    Ok(())
}

e2e!(a_folder_that_is_swapped_during_the_run_redirects_nothing);
fn a_folder_that_is_swapped_during_the_run_redirects_nothing() -> Result<()> {
    let (open, closed) = (temp_dir()?, tempfile::tempdir()?);
    fs::create_dir(open.path().join("out"))?;
    let mut command = under_sudo("stat -e task-clock -o out/report -- sh -c")?;
    command
        .arg("mv out moved && ln -s \"$0\" out")
        .arg(closed.path())
        .current_dir(&open)
        .succeed()?;
    assert!(open.path().join("moved/report").exists() && fs::read_dir(&closed)?.count() == 0);
    Ok(())
}

e2e!(what_the_user_names_can_be_written_and_keeps_its_owner);
fn what_the_user_names_can_be_written_and_keeps_its_owner() -> Result<()> {
    needs_root()?;
    let (open, closed) = (temp_dir()?, tempfile::tempdir()?);
    write_report(&closed.path().join("new"))?.succeeded()?;
    let [old, own] = ["old", "own"].map(|name| open.path().join(name));
    for (file, owner) in [(&old, STRANGER), (&own, CALLER)] {
        fs::write(file, "")?;
        fs::set_permissions(file, Permissions::from_mode(0o640))?;
        chown(file, Some(owner), Some(owner))?;
    }
    plant(&open.path().join("link"), &own, CALLER)?;
    for (name, file, owner) in [("old", &old, STRANGER), ("link", &own, CALLER)] {
        write_report(&open.path().join(name))?.succeeded()?;
        let written = fs::metadata(file)?;
        assert_eq!((written.uid(), written.mode() & 0o777), (owner, 0o640), "{name}");
        assert!(fs::read_to_string(file)?.contains("cart.guard"));
    }
    assert!(write_report(Path::new("/dev/stdout"))?.succeeded()?.stdout.contains("cart.guard"));
    Ok(())
}

e2e!(as_user_drops_root_for_the_command_alone);
fn as_user_drops_root_for_the_command_alone() -> Result<()> {
    let script = "echo $(id -u) $(id -G) $USER $(grep CapEff /proc/self/status)";
    for command in ["lock", "c2c", "stat"] {
        let says = |flag: &str| {
            let arguments = format!("{command} {flag} --output /dev/null -- sh -c");
            under_sudo(&arguments)?.arg(script).succeed().map(|run| run.stdout)
        };
        assert_eq!(says("--as-user")?, "65534 65534 nobody CapEff: 0000000000000000\n");
        assert!(says("")?.starts_with("0 "));
    }
    let run = rperf("lock --as-user -- true").env_remove("SUDO_UID").run()?.exited_with(2)?;
    assert!(run.stderr.contains("sudo"), "{run}");
    Ok(())
}
