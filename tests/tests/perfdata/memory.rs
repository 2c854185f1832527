//! Memory samples in files that are written here, so that their answers are known.

use std::collections::BTreeMap;

use rperf_tests::perf_data::source::*;
use rperf_tests::perf_data::*;

use super::*;

/// Runs `perf c2c report`, and returns its lines as words.
fn perf_report(file: &Path, display: &str) -> Result<Vec<Vec<String>>> {
    let mut perf = Command::new(needs_program("perf")?);
    let report =
        perf.args(["c2c", "report", "--stdio", "-d", display, "-i"]).arg(file).succeed()?;
    Ok(report
        .stdout
        .lines()
        .map(|line| line.split_whitespace().map(Into::into).collect())
        .collect())
}

e2e!(counts_and_means_are_those_of_perf);
fn counts_and_means_are_those_of_perf() -> Result<()> {
    let folder = temp_dir()?;
    let file = folder.path().join("perf.data");
    write_contended(&file, Format::Plain, 20_000, 3, INTEL)?;
    let (mut theirs, mut line) = (BTreeMap::new(), String::new());
    for words in perf_report(&file, "tot")? {
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [_, rmt, lcl, stores, _, _, address] if address.starts_with("0x") => {
                line = address.to_string();
                theirs.insert(line.clone(), format!("{rmt} {lcl} {stores}"));
            }
            [share, _, _, _, _, offset, _, _, code, rmt, lcl, load, ..]
                if share.ends_with('%') && code.starts_with("0x") =>
            {
                theirs.insert(format!("{line} {offset} {code}"), format!("{rmt} {lcl} {load}"));
            }
            _ => {}
        }
    }
    let (report, mut ours) = (c2c_report(&file).succeed()?.json()?, BTreeMap::new());
    for line in list(&report["lines"]) {
        let (address, offsets) = (line["address"].as_str().unwrap(), list(&line["offsets"]));
        let stores: u64 = offsets.iter().filter_map(|offset| offset["writes"].as_u64()).sum();
        let [rmt, lcl] = ["rmt_hitm", "lcl_hitm"].map(|class| &line["transfers"][class]);
        ours.insert(address.to_string(), format!("{rmt} {lcl} {stores}"));
        for offset in offsets {
            let (at, code) = (offset["offset"].as_u64(), offset["code_address"].as_str());
            let means = ["rmt_hitm", "lcl_hitm", "load"].map(|class| {
                format!("{:.0}", offset["cycles"][class]["mean"].as_f64().unwrap_or(0.0))
            });
            ours.insert(format!("{address} {:#x} {}", at.unwrap(), code.unwrap()), means.join(" "));
        }
    }
    assert_eq!(theirs.len(), 3 + 3 * 8);
    assert_eq!(ours, theirs);
    Ok(())
}

e2e!(any_data_source_is_classed_as_perf_classes_it);
fn any_data_source_is_classed_as_perf_classes_it() -> Result<()> {
    let folder = temp_dir()?;
    let (file, mut random) = (folder.path().join("perf.data"), Random(7));
    let mut source = |_| {
        let [level, snoop, lock, remote, peer] =
            [14, 5, 2, 1, 2].map(|bits| random.below(1 << bits));
        let (operation, hops) = (2 << random.below(2), random.below(6).saturating_sub(3));
        operation | level << 5 | snoop << 19 | lock << 24 | remote << 37 | peer << 38 | hops << 43
    };
    let mut sources: Vec<_> = (0..3000).map(&mut source).chain([LCL_PEER, RMT_PEER]).collect();
    // perf counts these only since 6.16, so they have a test of their own.
    sources.retain(|source| source & L2_HITM != L2_HITM);
    write_contended(&file, Format::Plain, 10_000, 2, &sources)?;
    let theirs: Vec<_> = perf_report(&file, "peer")?.iter().map(|words| words.join(" ")).collect();
    let mut totals = c2c_report(&file).succeed()?.json()?["totals"].take();
    // perf's summary adds the local HITMs to this one.
    let [clean, modified] = ["llc_hits", "lcl_hitm"].map(|field| totals[field].as_u64().unwrap());
    totals["llc_hits"] = json!(clean + modified);
    for (field, label) in [
        ("loads", "Load Operations"),
        ("stores", "Store Operations"),
        ("locked", "Locked Load/Store Operations"),
        ("fill_buffer_hits", "Load Fill Buffer Hit"),
        ("l1_hits", "Load L1D hit"),
        ("l2_hits", "Load L2D hit"),
        ("llc_hits", "Load LLC hit"),
        ("lcl_hitm", "Load Local HITM"),
        ("rmt_hitm", "Load Remote HITM"),
        ("lcl_peer", "Load HIT Local Peer"),
        ("rmt_peer", "Load HIT Remote Peer"),
        ("lcl_dram", "Load Local DRAM"),
        ("rmt_dram", "Load Remote DRAM"),
        ("store_l1_hits", "Store L1D Hit"),
        ("store_l1_misses", "Store L1D Miss"),
    ] {
        let ours = format!("{label} : {}", totals[field]);
        assert_eq!(theirs.iter().find(|line| line.starts_with(label)), Some(&ours));
    }
    Ok(())
}

e2e!(a_hitm_in_the_second_level_is_a_local_hitm);
fn a_hitm_in_the_second_level_is_a_local_hitm() -> Result<()> {
    let folder = temp_dir()?;
    let file = folder.path().join("perf.data");
    write_contended(&file, Format::Plain, 8000, 1, &[L2_HITM])?;
    let report = c2c_report(&file).succeed()?.json()?;
    let [line] = list(&report["lines"]) else { bail!("{report}") };
    assert_eq!([&line["transfers"]["lcl_hitm"], &report["totals"]["l2_hits"]], [8000, 0]);
    write_contended(&file, Format::Plain, 8000, 1, &[L2])?;
    assert_eq!(c2c_report(&file).succeed()?.json()?["lines"], json!([]));
    Ok(())
}

e2e!(the_e_cores_store_event_gives_stores_though_they_are_marked_as_loads);
fn the_e_cores_store_event_gives_stores_though_they_are_marked_as_loads() -> Result<()> {
    let folder = temp_dir()?;
    let file = folder.path().join("perf.data");
    write_contended(&file, Format::Plain, 100, 1, &[L1])?;
    let mut bytes = std::fs::read(&file)?;
    bytes[EVENT_CONFIG..][..2].copy_from_slice(&0x6d0u16.to_le_bytes());
    std::fs::write(&file, bytes)?;
    let totals = c2c_report(&file).succeed()?.json()?["totals"].take();
    assert_eq!([&totals["loads"], &totals["stores"]], [0, 100]);
    Ok(())
}

e2e!(samples_without_addresses_give_no_all_clear);
fn samples_without_addresses_give_no_all_clear() -> Result<()> {
    let folder = temp_dir()?;
    let file = folder.path().join("perf.data");
    let mut writer = Writer::create(&file, Format::Plain)?;
    (1..9).try_for_each(|time| writer.sample(Sample { time, source: L1, ..Sample::default() }))?;
    writer.finish()?;
    let refused = c2c_report(&file).run()?.exited_with(1)?;
    assert!(refused.stderr.contains("none of the 8 memory samples"), "{refused}");
    Ok(())
}

e2e!(every_format_gives_the_same_report_from_a_file_or_a_pipe);
fn every_format_gives_the_same_report_from_a_file_or_a_pipe() -> Result<()> {
    let (folder, mut reports) = (temp_dir()?, Vec::new());
    let file = folder.path().join("perf.data");
    for format in [Format::Plain, Format::Piped, Format::Compressed] {
        write_contended(&file, format, 20_000, 3, INTEL)?;
        let mut piped = Command::new("sh");
        piped.args(["-c", r#"cat "$1" | "$0" c2c report --format json -i -"#]);
        for command in [&mut c2c_report(&file), piped.arg(rperf_path()).arg(&file)] {
            let mut report = command.succeed()?.json()?;
            report["target"].take();
            reports.push(report);
        }
    }
    let report = &reports[0];
    assert!(reports.iter().all(|other| other == report));
    assert_eq!((&report["samples"], &report["host"]["name"]), (&json!(20_000), &json!("bench")));
    for line in list(&report["lines"]) {
        assert_eq!(line["verdict"], "false-sharing");
        for offset in list(&line["offsets"]) {
            let cpu = offset["offset"].as_u64().unwrap() / 8;
            assert_eq!([&offset["cpus"], &offset["nodes"]], [&json!([cpu]), &json!([cpu / 2])]);
            assert_eq!(offset["comm"], "shop");
        }
    }
    assert_eq!(list(&report["lines"]).len(), 3);
    Ok(())
}

e2e!(shared_memory_is_matched_though_its_mappings_come_later_in_the_file);
fn shared_memory_is_matched_though_its_mappings_come_later_in_the_file() -> Result<()> {
    let folder = temp_dir()?;
    let file = folder.path().join("perf.data");
    let mut writer = Writer::create(&file, Format::Plain)?;
    let start = |pid: u32| HEAP + u64::from(pid) * 0x10_0000;
    for (pid, step) in [1, 2].into_iter().flat_map(|pid| (0..200).map(move |step| (pid, step))) {
        let (address, source) = (start(pid) + u64::from(pid) * 8, [LCL_HITM, STORE][step % 2]);
        let time = 100 + step as u64;
        writer.sample(Sample {
            time,
            pid,
            tid: pid,
            cpu: pid,
            ip: CODE,
            address,
            source,
            weight: 90,
        })?;
    }
    writer.end_round()?;
    for pid in [1, 2] {
        let (permissions, path) = ("rw-s", "/dev/shm/board");
        writer.map(
            pid,
            50,
            Mapping { start: start(pid), length: 4096, offset: 0, permissions, inode: 9, path },
        )?;
    }
    writer.lost(400, 17)?;
    writer.finish()?;
    let report = c2c_report(&file).succeed()?.json()?;
    let [line] = list(&report["lines"]) else { bail!("{report}") };
    assert_eq!((&line["verdict"], &line["samples"]), (&json!("false-sharing"), &json!(400)));
    assert_eq!(report["lost"], json!({"ring_buffer_full": 17}));
    Ok(())
}
