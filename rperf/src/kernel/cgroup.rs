//! Where a cgroup's files are, also as seen from a private cgroup namespace.
//!
//! The kernel writes each cgroup's path from the root of the reader's namespace. So one outside it
//! starts with `/..`, and so does the root of a mount that was made outside it.

use std::fs;
use std::path::{Component, Path, PathBuf};

use procfs::process::{MountInfo, Process};

/// The hierarchy of version 2, or one of version 1.
pub struct Hierarchy {
    /// Set for version 1.
    controller: Option<&'static str>,
    /// The one that shows the most comes first.
    mounts: Vec<Mount>,
}

struct Mount {
    folder: PathBuf,
    /// The path of the cgroup that `folder` stands for.
    root: PathBuf,
    /// The namespace's root as a path below `folder`, if it is there.
    namespace: Option<PathBuf>,
}

/// A cgroup that is in sight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub folder: PathBuf,
    /// Its path from the highest cgroup that is known.
    pub name: PathBuf,
    /// How many of those above it are in sight too.
    depth: usize,
}

impl Hierarchy {
    pub fn version_2() -> Option<Self> {
        Self::mounted(None)
    }

    pub fn with_controller(controller: &'static str) -> Option<Self> {
        Self::mounted(Some(controller)).or_else(Self::version_2)
    }

    fn mounted(controller: Option<&'static str>) -> Option<Self> {
        let is_wanted = |mount: &MountInfo| match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2",
        };
        let mut hierarchy = Self { controller, mounts: Vec::new() };
        let own_path = hierarchy.path_of(std::process::id())?;
        // A container that shares the host's pids finds the whole hierarchy among its init's mounts.
        for (process, top) in [(Process::myself(), "/"), (Process::new(1), "/proc/1/root")] {
            let mounts = process.and_then(|process| process.mountinfo());
            for mount in mounts.into_iter().flatten().filter(is_wanted) {
                let folder = Path::new(top)
                    .join(relative(Path::new(&unescaped(&mount.mount_point.to_string_lossy()))));
                let root = PathBuf::from(unescaped(&mount.root));
                if folder.exists() && hierarchy.mounts.iter().all(|known| known.root != root) {
                    let namespace = namespace_below(&folder, &root, &own_path, std::process::id());
                    hierarchy.mounts.push(Mount { folder, root, namespace });
                }
            }
        }
        let height = |mount: &Mount| mount.namespace.as_ref().map(|it| it.components().count());
        hierarchy.mounts.sort_by_key(|mount| std::cmp::Reverse(height(mount)));
        (!hierarchy.mounts.is_empty()).then_some(hierarchy)
    }

    pub fn is_version_1(&self) -> bool {
        self.controller.is_some()
    }

    /// The folders at which it is mounted, the one that shows the most first.
    pub fn tops(&self) -> impl Iterator<Item = &Path> {
        self.mounts.iter().map(|mount| &*mount.folder)
    }

    /// A thread's cgroup, as `/proc` writes it. `None` once the thread has gone.
    pub fn path_of(&self, tid: u32) -> Option<PathBuf> {
        let groups = Process::new(tid as i32).ok()?.cgroups().ok()?;
        let own = groups.into_iter().find(|group| match self.controller {
            Some(controller) => group.controllers.iter().any(|name| name == controller),
            None => group.hierarchy == 0,
        });
        Some(own?.pathname.into())
    }

    /// `path` is as `/proc` writes it. `None` if no mount shows that cgroup.
    pub fn place_of(&self, path: &Path) -> Option<Place> {
        self.mounts.iter().find_map(|mount| mount.place_of(path))
    }
}

impl Mount {
    fn place_of(&self, path: &Path) -> Option<Place> {
        let (above, below) = match &self.namespace {
            Some(namespace) => (Path::new("/"), descent(&namespace.join(relative(path)))?),
            None => (&*self.root, descent(path.strip_prefix(&self.root).ok()?)?),
        };
        let depth = below.components().count();
        let join = |top: &Path| top.components().chain(below.components()).collect();
        Some(Place { folder: join(&self.folder), name: join(above), depth })
    }
}

impl Place {
    /// It, and then those above it that are in sight.
    pub fn ancestors(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.folder.ancestors().zip(self.name.ancestors()).take(self.depth + 1)
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// `path` without its `..`, unless they lead above its start.
fn descent(path: &Path) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |mut below, part| match part {
        Component::ParentDir => below.pop().then_some(below),
        _ => Some(below.join(part)),
    })
}

/// A mount whose root is `/../..` has the namespace's root two levels down, and nothing gives the
/// names between. They are those under which process `pid` is found at its own path.
fn namespace_below(folder: &Path, root: &Path, own_path: &Path, pid: u32) -> Option<PathBuf> {
    let mut candidates = vec![PathBuf::new()];
    for part in relative(root).components() {
        if part != Component::ParentDir {
            return None;
        }
        let inside = |above: &PathBuf| Vec::from_iter(children(&folder.join(above)));
        let below = |child: PathBuf| Some(child.strip_prefix(folder).ok()?.to_owned());
        candidates = candidates.iter().flat_map(inside).filter_map(below).collect();
    }
    let has_process = |candidate: &PathBuf| {
        let list = folder.join(candidate).join(relative(own_path)).join("cgroup.procs");
        fs::read_to_string(list).is_ok_and(|list| list.lines().any(|id| id.parse() == Ok(pid)))
    };
    candidates.into_iter().find(|it| it.as_os_str().is_empty() || has_process(it))
}

/// The cgroups directly below one.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path())
}

/// A field of `mountinfo`. The backslash comes last, so that it starts no further escape.
fn unescaped(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(field.into(), |text: String, (code, plain)| text.replace(code, plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_in(root: &str, namespace: Option<&str>, path: &str) -> Option<(String, usize)> {
        let mount =
            Mount { folder: "/cg".into(), root: root.into(), namespace: namespace.map(Into::into) };
        let place = mount.place_of(Path::new(path))?;
        Some((place.name.display().to_string(), place.ancestors().count()))
    }

    #[test]
    fn paths_are_followed_out_of_a_namespace_as_far_as_the_mount_goes() {
        assert_eq!(name_in("/", Some(""), "/a/b"), Some(("/a/b".into(), 3)));
        assert_eq!(name_in("/", Some(""), "/../other"), None);
        assert_eq!(name_in("/../..", Some("pod/box"), "/"), Some(("/pod/box".into(), 3)));
        assert_eq!(name_in("/../..", Some("pod/box"), "/../db"), Some(("/pod/db".into(), 3)));
        assert_eq!(name_in("/docker/a", None, "/docker/a/b"), Some(("/docker/a/b".into(), 2)));
        assert_eq!(name_in("/docker/a", None, "/docker/b"), None);
    }

    #[test]
    fn the_namespace_is_where_our_own_process_is() {
        let top = tempfile::tempdir().unwrap();
        for (cgroup, pids) in [("a/x", "70\n"), ("b/x", "3\n7\n"), ("b/y", "")] {
            fs::create_dir_all(top.path().join(cgroup)).unwrap();
            fs::write(top.path().join(cgroup).join("cgroup.procs"), pids).unwrap();
        }
        let found = |root, own| namespace_below(top.path(), Path::new(root), Path::new(own), 7);
        assert_eq!(found("/../..", "/"), Some("b/x".into()));
        assert_eq!(found("/..", "/x"), Some("b".into()));
        assert_eq!(found("/", "/b/x"), Some("".into()));
        assert_eq!(found("/../other", "/"), None);
    }

    #[test]
    fn a_mounts_name_is_read_as_the_kernel_escapes_it() {
        assert_eq!(unescaped(r"/a\134x2db\040c\134040"), r"/a\x2db c\040");
    }
}
