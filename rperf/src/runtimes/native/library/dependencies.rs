//! Tells the code that a program depends on from the code that its authors wrote.

use super::super::words::path_of;
use super::is_below;
use crate::text::paths::file_name;

/// Where package managers put the sources that are compiled into a program.
const SOURCES: [&str; 8] = [
    "registry/src",
    "cargo/registry",
    "git/checkouts",
    "pkg/mod",
    "vendor",
    "usr/include",
    "usr/local/include",
    "vcpkg_installed",
];

/// Where they put shared libraries.
const INSTALLED: [&str; 4] = ["/lib", "/usr/lib", "/nix/store/", "/snap/"];
const PACKAGES: [&str; 3] = ["site-packages", "dist-packages", "node_modules"];

/// Without debug info only a function's name tells. These schedule or contain the program's work.
const NAMESPACES: &str = "tokio mio hyper rayon rayon_core hashbrown futures_util futures_executor \
    crossbeam_channel crossbeam_deque crossbeam_epoch crossbeam_utils serde serde_json boost tbb";

/// The first elements of the import paths of Go's standard library.
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database \
    debug embed encoding errors expvar flag fmt go hash html image index internal io iter log maps \
    math mime net os path plugin reflect regexp runtime slices sort strconv strings structs sync \
    syscall testing text time unicode unique vendor weak";

/// Whether a file belongs to an installed package of Python's or Node's.
pub fn is_in_package(path: &str) -> bool {
    is_below(path, &PACKAGES)
}

pub fn is_shared_library(path: &str) -> bool {
    file_name(path).contains(".so") || path.ends_with(".node")
}

/// A shared library counts as the user's own if it has debug info, and no package installed it.
pub fn is_native_dependency(binary: &str, function: &str, source: Option<&str>) -> bool {
    let is_installed =
        || INSTALLED.iter().any(|folder| binary.starts_with(folder)) || is_in_package(binary);
    match source {
        Some(source) => is_below(source, &SOURCES) || (is_shared_library(binary) && is_installed()),
        None => is_shared_library(binary) || is_in_framework(function),
    }
}

pub fn is_in_framework(function: &str) -> bool {
    matches!(&path_of(function)[..], [first, _, ..] if NAMESPACES.split_ascii_whitespace().any(|known| known == first))
}

/// `function` starts with its whole import path. `-trimpath` leaves `module@version` in a file's.
pub fn is_go_dependency(function: &str, file: Option<&str>) -> bool {
    let end = function.find(['/', '.']).unwrap_or(function.len());
    let path = function.split(['[', '(']).next().unwrap_or_default();
    let has_host = path.split_once('/').is_some_and(|(first, _)| first.contains('.'));
    let is_standard = GO_PACKAGES.split_ascii_whitespace().any(|it| it == &function[..end]);
    let is_module = |file: &str| file.contains("@v") || is_below(file, &SOURCES);
    (is_standard && !has_host) || (!function.starts_with("main.") && file.is_some_and(is_module))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn native_dependencies_are_known_by_their_place() {
        let registry = "/home/ann/.cargo/registry/src/index-1949/flate2-1.0.3/src/mem.rs";
        for (binary, function, source, expected) in [
            ("/srv/shop", "flate2::Compress::run", Some(registry), true),
            ("/srv/shop", "shop::registry::add", Some("/src/shop/src/registry.rs"), false),
            ("/srv/shop", "<tokio::time::Sleep as core::future::Future>::poll", None, true),
            ("/srv/shop", "shop::tokio::run", None, false),
            ("/usr/lib/libz.so.1", "deflate", Some("deflate.c"), true),
            ("/srv/libplugin.so", "render", Some("plugin.c"), false),
            ("/usr/lib/postgresql/bin/postgres", "ExecScan", Some("execScan.c"), false),
        ] {
            assert_eq!(is_native_dependency(binary, function, source), expected, "{function}");
        }
    }

    #[test]
    fn gos_are_known_by_their_import_path_or_module() {
        for (function, file, expected) in [
            ("net/http.(*conn).serve", "/usr/lib/go/src/net/http/server.go", true),
            ("strings.Repeat", "strings/strings.go", true),
            ("go.uber.org/zap.New", "go.uber.org/zap@v1.27.0/logger.go", true),
            ("go.shop.dev/cart.Add", "/src/shop/cart/cart.go", false),
            ("shop/internal/db.Open", "/src/shop/internal/db/db.go", false),
            ("main.main", "/go/pkg/mod/example.com/tool@v1.0.0/main.go", false),
        ] {
            assert_eq!(is_go_dependency(function, Some(file)), expected, "{function}");
        }
    }
}
