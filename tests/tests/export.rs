//! Reports in a real browser and a real pprof, and other people's text in every format.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use rperf_tests::*;

use crate::saved::{SAVED, each_leaf, load, saved, show, store};

const HOSTILE: &str = "=</script>\"'\u{1b}[2J\u{9b};<img src=x id=planted>\n";

/// Opens the file's page in Chromium, runs `script` as a function's body, and returns its result.
pub fn in_browser(file: &Path, script: &str) -> Result<Value> {
    let (chromium, folder) = (needs_program("chromium")?, temp_dir()?);
    let page = show(file, "--format html")?.succeeded()?.stdout;
    let probe = format!(
        "<script>
        const all = (query) => [...document.querySelectorAll(query)];
        const named = (query, text) => all(query).find((it) => it.textContent === text);
        const width = (it) => it.getBoundingClientRect().width;
        let result;
        try {{ result = (() => {{ {script} }})(); }} catch (error) {{ result = String(error); }}
        document.documentElement.textContent = `[[${{JSON.stringify(result)}}]]`;
        </script>"
    );
    let path = folder.path().join("page.html");
    fs::write(&path, page + &probe)?;
    let flags = "--headless --no-sandbox --disable-gpu --disable-background-networking \
        --disable-component-update --no-first-run --window-size=1200,900 --dump-dom";
    let mut browser = Command::new(chromium);
    browser.args(flags.split_whitespace()).arg("--host-resolver-rules=MAP * ~NOTFOUND");
    let dom = browser
        .arg(format!("--user-data-dir={}", folder.path().display()))
        .arg(path)
        .succeed()?
        .stdout;
    let result =
        dom.split_once("[[").and_then(|(_, rest)| rest.rsplit_once("]]")).context("no result")?.0;
    Ok(serde_json::from_str(
        &result.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"),
    )?)
}

fn total(blames: &Value) -> u64 {
    blames.as_array().unwrap().iter().map(|it| it["wait_ns"]["total"].as_u64().unwrap()).sum()
}

e2e!(a_why_page_draws_its_budget_to_scale);
fn a_why_page_draws_its_budget_to_scale() -> Result<()> {
    let report = load("why-1")?;
    let script = "const [bar] = all('.budget');
        return [width(bar.querySelector('.kind-work')) / width(bar), all('.phases > div').length];";
    let drawn = in_browser(&saved("why-1"), script)?;
    let figure = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
    let capacity = figure(&report["cores"]) * figure(&report["duration_ns"]);
    assert!(
        (figure(&drawn[0]) - figure(&report["budget_ns"]["work"]) / capacity).abs() < 0.01,
        "{drawn}"
    );
    assert_eq!(drawn[1], report["timeline"].as_array().context("no timeline")?.len());
    Ok(())
}

e2e!(a_lock_page_sorts_zooms_and_draws_to_scale);
fn a_lock_page_sorts_zooms_and_draws_to_scale() -> Result<()> {
    let (folder, mut report) = (temp_dir()?, load("lock-1")?);
    let lock = report["locks"][0].take();
    // As text these counts would sort as 1,000 < 20 < 3.
    let copy = |(name, contended): (&str, u64)| {
        let mut copy = lock.clone();
        (copy["name"], copy["contended"], copy["parts"]) =
            (json!(name), json!(contended), json!([]));
        copy
    };
    report["locks"] = [("a", 20), ("b", 1000), ("c", 3)].map(copy).into();
    let seen = in_browser(
        &store(folder.path(), "report", &report)?,
        "const names = () => [...all('tbody')[0].rows].map((row) => row.cells[0].textContent).join('');
        const sorted = ['contended', 'contended', 'Name'].map((it) => (named('th button', it).click(), names()));
        const box = named('.holders .root', 'b');
        const share = () => Math.round(100 * width(box) / width(box.parentElement));
        const shares = [share(), (box.click(), share()), (box.click(), share())];
        const waits = all('#lock0 .histogram b').reduce((sum, it) => sum + Number(it.textContent.replace(',', '')), 0);
        const found = [named('.holders button', 'reprice'), named('.waiters button', 'add_item')].map((it) => width(it) > 20);
        return { sorted, shares, waits, found, fetched: all('[src], link, [href]:not([href^=\"#\"])').length };",
    )?;
    let expected = json!({
        "sorted": ["bac", "cab", "abc"], "shares": [33, 100, 33], "waits": lock["contended"],
        "found": [true, true], "fetched": 0,
    });
    assert_eq!(seen, expected);
    Ok(())
}

e2e!(a_byte_map_puts_each_field_on_its_bytes);
fn a_byte_map_puts_each_field_on_its_bytes() -> Result<()> {
    let seen = in_browser(
        &saved("c2c-1"),
        "return all('#line0 .line .written').map((it) => {
            const [box, line] = [it, it.parentElement].map((it) => it.getBoundingClientRect());
            return [it.textContent, ...[box.left - line.left, box.width].map((x) => Math.round(64 * x / line.width))];
        });",
    )?;
    assert_eq!(seen, json!([["hits", 0, 8], ["misses", 8, 8]]));
    Ok(())
}

e2e!(a_heat_map_tells_near_from_far);
fn a_heat_map_tells_near_from_far() -> Result<()> {
    let (folder, mut report) = (temp_dir()?, load("numa-matrix-1")?);
    for cell in report["cells"].as_array_mut().unwrap() {
        cell["latency_ns"] = json!(if cell["cpu_node"] == cell["memory_node"] { 80 } else { 140 });
    }
    let seen = in_browser(
        &store(folder.path(), "report", &report)?,
        "const cells = [...all('.heat')[1].querySelectorAll('td')];
        const colours = cells.map((it) => getComputedStyle(it).backgroundColor);
        return cells.map((it, i) => `${it.textContent}:${colours.indexOf(colours[i])}`);",
    )?;
    assert_eq!(seen, json!(["80:0", "140:1", "140:1", "80:0"]));
    Ok(())
}

e2e!(folded_stacks_add_up_to_the_waits);
fn folded_stacks_add_up_to_the_waits() -> Result<()> {
    let lock = &load("lock-1")?["locks"][0];
    for (format, blames, function) in
        [("folded", "waiters", ";add_item"), ("folded-holders", "holders", ";reprice")]
    {
        let folded = show(&saved("lock-1"), &format!("-L cart.guard --format {format}"))?
            .succeeded()?
            .stdout;
        let sum: u64 =
            folded.lines().map(|it| it.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum();
        assert_eq!(sum, total(&lock[blames]), "{folded}");
        assert!(
            folded.lines().all(|it| it.starts_with("cart.guard;")) && folded.contains(function)
        );
    }
    Ok(())
}

fn pprof(file: &Path, view: &str, flags: &str) -> Result<String> {
    let (go, folder) = (needs_program("go")?, temp_dir()?);
    let profile = folder.path().join("profile.pb.gz");
    show(file, &format!("{view} --format pprof --output {}", profile.display()))?.succeeded()?;
    let mut pprof = Command::new(go);
    pprof.args(["tool", "pprof"]).args(flags.split(' ')).arg(profile).env("HOME", folder.path());
    Ok(pprof.succeed()?.stdout)
}

e2e!(pprof_finds_the_same_totals_and_lines);
fn pprof_finds_the_same_totals_and_lines() -> Result<()> {
    let lock = &load("lock-1")?["locks"][0];
    for (flags, blames) in [("-top", "waiters"), ("-top -sample_index=delay_caused", "holders")] {
        let top = pprof(&saved("lock-1"), "-L cart.guard", &format!("{flags} -lines -unit=ns"))?;
        let worst = &lock[blames][0];
        let place = worst["source"].as_str().unwrap().rsplit('/').next().unwrap();
        assert!(top.contains(&format!("of {}ns total", total(&lock[blames]))), "{top}");
        assert!(
            top.lines()
                .any(|it| it.contains(worst["function"].as_str().unwrap()) && it.ends_with(place)),
            "{top}"
        );
    }
    assert!(pprof(&saved("c2c-1"), "", "-top")?.contains("count_hits"));
    Ok(())
}

fn assert_stays_text(file: &Path, formats: &[&str]) -> Result<()> {
    for format in formats {
        let shown = show(file, &format!("--format {format}"))?.succeeded()?;
        let text = &shown.stdout;
        assert!(
            ![text, &shown.stderr]
                .iter()
                .any(|it| it.contains(|c: char| c.is_control() && c != '\n')),
            "{shown}"
        );
        match *format {
            "json" => _ = shown.json()?,
            "html" => {
                assert_eq!([text.matches("</script").count(), text.matches("<img").count()], [1, 0])
            }
            "csv" => {
                for row in csv::Reader::from_reader(text.as_bytes()).records() {
                    assert!(!row?.iter().any(|field| field.starts_with('=')), "{text}");
                }
            }
            "table" => {}
            _ => assert!(
                text.lines()
                    .all(|it| it.rsplit_once(' ').is_some_and(|(_, n)| n.parse::<u64>().is_ok()))
            ),
        }
    }
    Ok(())
}

e2e!(any_text_in_a_saved_report_stays_text);
fn any_text_in_a_saved_report_stays_text() -> Result<()> {
    let folder = temp_dir()?;
    let words = "schema scope traced engine verdict kind access order kernel stores pages";
    for name in SAVED {
        let mut report = load(name)?;
        report["warnings"] = json!([""]);
        each_leaf("", &mut report, &mut |key, leaf| {
            if leaf.is_string()
                && !key.ends_with("address")
                && key != "addresses"
                && !words.split(' ').any(|it| it == key)
            {
                *leaf = HOSTILE.into();
            }
        });
        let file = store(folder.path(), name, &report)?;
        assert_stays_text(&file, &["table", "json", "csv", "html"])?;
        for format in ["table", "csv", "html"] {
            let diff = rperf("diff --fail-if came --format")
                .arg(format)
                .arg(saved(name))
                .arg(&file)
                .run()?;
            assert!(
                !format!("{}{}", diff.stdout, diff.stderr).contains(['\u{1b}', '\u{9b}']),
                "{diff}"
            );
            assert!(format != "html" || !diff.stdout.contains("<img"));
        }
    }
    let file = folder.path().join("lock-1");
    assert_stays_text(&file, &["folded", "folded-holders"])?;
    let seen = in_browser(
        &file,
        "return [all('#planted').length, all('script').length, all('.root')[0].textContent];",
    )?;
    assert_eq!(seen, json!([0, 2, "=</script>\"'\\u{1b}[2J\\u{9b};<img src=x id=planted>\\n"]));
    assert!(!pprof(&file, "", "-traces")?.contains('\u{1b}'));
    Ok(())
}

e2e!(a_real_threads_name_stays_text);
fn a_real_threads_name_stays_text() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    let (file, name) = (folder.path().join("report"), OsStr::from_bytes(b"=</script>\"\x1b\xff'"));
    rperf("lock record -o").arg(&file).arg("--").arg(workload("shop")?).arg(name).succeed()?;
    let report = show(&file, "-L cart.guard --format json")?.json()?;
    let comm = report["locks"][0]["waiters"][0]["comm"].as_str().unwrap();
    assert!(comm.starts_with("=</script>\"") && comm.ends_with('\''), "{comm:?}");
    assert_stays_text(&file, &["table", "json", "csv", "html", "folded", "folded-holders"])
}
