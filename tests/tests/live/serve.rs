//! `rperf serve`, scraped by hand and by Prometheus.

use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use super::*;

struct Server {
    process: Running,
    address: String,
}

impl Server {
    fn start(flags: &str) -> Result<Self> {
        Self::of(&mut rperf(&format!("serve --listen 0 {flags}")))
    }

    fn of(command: &mut Command) -> Result<Self> {
        if in_guest() {
            Command::new("ip").args(["link", "set", "lo", "up"]).succeed()?;
        }
        let process = command.start()?;
        let line = process.wait_for("serving http://127.0.0.1:")?;
        let address = line.split('/').nth(2).context("no address")?.into();
        Ok(Self { process, address })
    }

    fn metrics(&self) -> Result<String> {
        get(&self.address, "/metrics")
    }

    fn metrics_when(&self, what: &str, shows: impl Fn(&str) -> bool) -> Result<String> {
        let mut page = String::new();
        let waited = wait_until(what, || {
            page = self.metrics()?;
            Ok(shows(&page))
        });
        waited.with_context(|| page.clone())?;
        Ok(page)
    }
}

fn exchange(address: &str, request: &[u8]) -> Result<String> {
    let mut connection = TcpStream::connect(address)?;
    connection.set_read_timeout(Some(Duration::from_secs(60)))?;
    connection.write_all(request)?;
    Ok(std::io::read_to_string(connection)?)
}

fn get(address: &str, path: &str) -> Result<String> {
    let reply = exchange(address, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let (head, body) = reply.split_once("\r\n\r\n").context("no reply")?;
    ensure!(head.contains(" 200 "), "{reply}");
    Ok(body.into())
}

/// The sum of the samples whose line starts like this.
fn sum(page: &str, start: &str) -> f64 {
    let lines = page.lines().filter(|line| line.starts_with(start));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

fn contended(page: &str, lock: &str) -> f64 {
    sum(page, &format!("rperf_lock_contended_total{{name=\"{lock}\""))
}

e2e!(serve_counts_waits_and_sums_the_rest_as_other, HOST | LINUX_6_1);
fn serve_counts_waits_and_sums_the_rest_as_other() -> Result<()> {
    let mut turns = turns()?;
    let server = Server::start(&format!("--user --max-locks 1 -p {}", turns.pid()))?;
    assert_eq!(sum(&server.metrics()?, "rperf_lock_"), 0.0);
    rounds(&mut turns, 4)?;
    let page =
        server.metrics_when("four rounds", |page| sum(page, "rperf_lock_contended") == 24.0)?;
    assert_eq!([contended(&page, "slow_lock"), contended(&page, "(other)")], [4.0, 20.0], "{page}");
    let within =
        |bound| sum(&page, &format!("rperf_lock_wait_seconds_bucket{{le=\"{bound}\",name=\"slow"));
    assert_eq!([within("0.016777216"), within("+Inf")], [0.0, 4.0], "{page}");
    assert!(sum(&page, "rperf_lock_wait_seconds_sum{name=\"slow_lock\"") >= 0.14, "{page}");
    assert!(page.contains("\nrperf_lost_total ") && sum(&page, "process_cpu_seconds_total") > 0.0);
    server.process.signal(libc::SIGTERM)?;
    server.process.finish()?.succeeded().map(drop)
}

/// `rperf serve FLAGS` as a user with no rights but these capabilities, as systemd would start it.
fn serve_with(capabilities: &[&str], flags: &str, folder: &Path) -> Result<Command> {
    let copy = rperf_as_nobody(folder, "")?.get_program().to_owned();
    let set: String =
        capabilities.iter().map(|name| name.to_lowercase().replace("cap_", ",+")).collect();
    let mut command = Command::new(needs_program("setpriv")?);
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "--no-new-privs"]);
    command
        .args(["inh-caps", "ambient-caps", "bounding-set"].map(|it| format!("--{it}=-all{set}")));
    command.arg(copy).args(["serve", "--listen", "0"]).args(flags.split(' '));
    Ok(command)
}

/// The words of the first `AmbientCapabilities=` in a file of the checkout.
fn capabilities_in(file: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(checkout().join(file))?;
    let list = text.lines().find_map(|line| line.strip_prefix("AmbientCapabilities="));
    Ok(list.context("no capabilities")?.split(' ').map(Into::into).collect())
}

e2e!(the_units_capabilities_are_enough_and_each_is_needed);
fn the_units_capabilities_are_enough_and_each_is_needed() -> Result<()> {
    let (folder, unit) = (temp_dir()?, capabilities_in("packaging/rperf.service")?);
    let unit: Vec<&str> = unit.iter().map(String::as_str).collect();
    let names_the_pipe = |capabilities: &[&str]| -> Result<bool> {
        let Ok(server) = Server::of(&mut serve_with(capabilities, "-a", folder.path())?) else {
            return Ok(false);
        };
        Command::new(workload("pipe_wait")?).args(["3", "20"]).succeed()?;
        server
            .metrics_when("waits", |page| sum(page, "rperf_lock_wait_seconds_sum") >= 0.06)
            .map(|page| contended(&page, "pipe_ioctl()") == 3.0)
    };
    assert!(names_the_pipe(&unit)?);
    for missing in &unit {
        let rest: Vec<_> = unit.iter().copied().filter(|name| name != missing).collect();
        assert!(!names_the_pipe(&rest)?, "{missing} is not needed");
    }

    let (more, mut turns) = (capabilities_in("docs/serve.md")?, turns()?);
    let all: Vec<&str> = unit.into_iter().chain(more.iter().map(String::as_str)).collect();
    let server =
        Server::of(&mut serve_with(&all, &format!("--user -p {}", turns.pid()), folder.path())?)?;
    rounds(&mut turns, 2)?;
    server.metrics_when("two rounds", |page| contended(page, "slow_lock") == 2.0).map(drop)
}

e2e!(serve_outlasts_bad_clients);
fn serve_outlasts_bad_clients() -> Result<()> {
    let turns = turns()?;
    let server = Server::start(&format!("--kernel -p {}", turns.pid()))?;
    let _silent = TcpStream::connect(&server.address)?;
    let long = format!("GET /metrics HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(20_000));
    for (request, status) in [
        (&b"\x16\x03\x01\xff\r\n\r\n"[..], "400"),
        (long.as_bytes(), "400"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", "405"),
        (b"GET /other HTTP/1.1\r\n\r\n", "404"),
        (b"GET /metrics?x=1 HTTP/1.1\n\n", "200"),
    ] {
        let reply = exchange(&server.address, request)?;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
    }
    assert!(exchange(&server.address, b"HEAD /metrics HTTP/1.1\r\n\r\n")?.ends_with("\r\n\r\n"));
    let second = rperf(&format!("serve --listen {}", server.address)).run()?.exited_with(1)?;
    assert!(second.stderr.contains("choose another --listen"), "{second}");
    Ok(())
}

e2e!(idle_connections_do_not_delay_a_scrape);
fn idle_connections_do_not_delay_a_scrape() -> Result<()> {
    let turns = turns()?;
    let server = Server::start(&format!("--kernel -p {}", turns.pid()))?;
    let mut idle = Vec::new();
    for _ in 0..4 {
        for _ in 0..100 {
            idle.push(TcpStream::connect(&server.address)?);
        }
        server.metrics()?;
        // Had the scrape waited for a free place, these would have timed out and been closed.
        for connection in &idle[idle.len() - 100..] {
            connection.set_nonblocking(true)?;
            let peeked = connection.peek(&mut [0]).map_err(|error| error.kind());
            assert_eq!(peeked, Err(std::io::ErrorKind::WouldBlock));
        }
    }
    let open_files = fs::read_dir(format!("/proc/{}/fd", server.process.pid()))?.count();
    assert!(open_files < idle.len(), "{open_files} files are open");
    Ok(())
}

/// The queries of the manual, in its order.
fn documented_queries() -> Result<Vec<String>> {
    let manual = fs::read_to_string(checkout().join("docs/serve.md"))?;
    let blocks = manual.split("```promql\n").skip(1);
    Ok(blocks.filter_map(|block| block.split("```").next()).map(Into::into).collect())
}

struct Prometheus {
    address: String,
    _process: Running,
    _folder: tempfile::TempDir,
}

impl Prometheus {
    fn scraping<'a>(servers: impl Iterator<Item = &'a Server>) -> Result<Self> {
        let folder = temp_dir()?;
        let targets: Vec<_> = servers.map(|server| &server.address).collect();
        let job = json!({"job_name": "rperf", "static_configs": [{"targets": targets}]});
        let config = json!({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]});
        fs::write(folder.path().join("prometheus.yml"), config.to_string())?;
        let flags = "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:0";
        let mut command = Command::new(needs_program("prometheus")?);
        let process = command.args(flags.split(' ')).current_dir(&folder).start()?;
        let listening = process.wait_for("msg=\"Listening on\"")?;
        let address = listening.split("address=").nth(1).context("no address")?.trim().to_owned();
        process.wait_for("ready to receive")?;
        Ok(Self { address, _process: process, _folder: folder })
    }

    /// Each series' labels and value.
    fn query(&self, promql: &str) -> Result<Vec<(Value, f64)>> {
        let encoded: String = promql.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply: Value =
            serde_json::from_str(&get(&self.address, &format!("/api/v1/query?query={encoded}"))?)?;
        let row =
            |row: &Value| Some((row["metric"].clone(), row["value"][1].as_str()?.parse().ok()?));
        Ok(reply["data"]["result"].as_array().into_iter().flatten().filter_map(row).collect())
    }
}

/// A new version 2 cgroup with one process in it. Both go when it is dropped.
struct Service {
    _process: Running,
    group: Cgroup,
}

impl Service {
    fn start(name: &str, program: &Path, argument: &str) -> Result<Self> {
        let group = Cgroup::watchable(name)?;
        let process = Command::new(program).arg(argument).start()?;
        group.add(process.pid())?;
        Ok(Self { _process: process, group })
    }

    fn name(&self) -> String {
        self.group.name()
    }
}

e2e!(a_service_that_restarts_stays_in_sight);
fn a_service_that_restarts_stays_in_sight() -> Result<()> {
    needs_cpus(2)?;
    let first = Service::start("restarts", Path::new("sleep"), "100")?;
    let server = Server::start(&format!("--causes -G {}", first.name()))?;
    drop(first);
    let second = Service::start("restarts", &workload("scaling")?, "locked")?;
    let series = format!("rperf_core_seconds_total{{cgroup=\"{}\",kind=\"lock\"", second.name());
    server.metrics_when("the new cgroup's lock", |page| {
        sum(page, &series) > 0.0 && sum(page, "rperf_lock_contended") > 0.0
    })?;
    Ok(())
}

e2e!(prometheus_finds_the_service_that_wastes_the_most_cores_and_why);
fn prometheus_finds_the_service_that_wastes_the_most_cores_and_why() -> Result<()> {
    needs_program("prometheus")?;
    needs_cpus(2)?;
    let shop = Service::start("shop", &workload("scaling")?, "locked")?;
    let cache = Service::start("cache", Path::new("cat"), "-")?;
    let mail = Service::start("mail", Path::new("sleep"), "100")?;
    let servers = [
        Server::start(&format!("--causes -G {}", mail.name()))?,
        Server::start(&format!("--causes -G {},{}", cache.name(), shop.name()))?,
    ];
    let prometheus = Prometheus::scraping(servers.iter())?;
    wait_until("three scrapes of each service", || {
        let scraped = "count(max by (cgroup) (changes(rperf_core_seconds_total[5m])) >= 2)";
        Ok(prometheus.query(scraped)?.first().is_some_and(|row| row.1 == 3.0))
    })?;
    let rows = prometheus.query(&documented_queries()?[0])?;
    let (worst, _) = rows.first().context("no rows")?;
    assert_eq!([&worst["cgroup"], &worst["kind"]], [&shop.name(), "lock"], "{rows:?}");
    assert!(rows.iter().all(|(labels, _)| labels["cgroup"] == shop.name()), "{rows:?}");
    Ok(())
}

e2e!(prometheus_finds_the_worst_lock_of_a_fleet);
fn prometheus_finds_the_worst_lock_of_a_fleet() -> Result<()> {
    needs_program("prometheus")?;
    let mut fleet = Vec::new();
    for _ in 0..2 {
        let mut turns = turns()?;
        let server = Server::start(&format!("--user -p {}", turns.pid()))?;
        rounds(&mut turns, 1)?;
        server.metrics_when("the first round", |page| contended(page, "busy_lock") == 5.0)?;
        fleet.push((turns, server));
    }
    let prometheus = Prometheus::scraping(fleet.iter().map(|(_, server)| server))?;
    let query = |promql: &str| prometheus.query(promql);
    let is =
        |promql: &str, value: f64| Ok(query(promql)?.first().is_some_and(|row| row.1 == value));
    wait_until("both to be scraped", || is("sum(up)", 2.0))?;
    for ((turns, _), count) in fleet.iter_mut().zip([3, 10]) {
        rounds(turns, count)?;
    }
    wait_until("all 15 rounds", || is("sum(rperf_lock_contended_total)", 15.0 * 6.0))?;

    let [_, worst, machines, tail, health] = &documented_queries()?[..] else {
        bail!("the manual changed")
    };
    let names: Vec<_> =
        query(worst)?.into_iter().map(|(labels, _)| labels["name"].clone()).collect();
    assert_eq!(names, ["slow_lock", "busy_lock"]);
    assert_eq!(
        query(&machines.replace("Cart::guard", "slow_lock"))?[0].0["instance"],
        fleet[1].1.address
    );
    assert!(query(tail)?.iter().any(|(labels, p99)| labels["name"] == "slow_lock" && *p99 > 0.016));
    query(health)?;
    let target = &query("rperf_info")?[0].0["target"];
    assert!(
        target.as_str().is_some_and(|t| t.starts_with("\\u{1b}]2;x\\u{7}\"\\\\n\u{fffd}")),
        "{target}"
    );
    Ok(())
}

e2e!(serve_stays_flat_for_ten_minutes, LINUX_6_12);
fn serve_stays_flat_for_ten_minutes() -> Result<()> {
    needs_guest()?;
    needs(wants_long_tests(), "RPERF_TEST_LONG=1, and ten minutes")?;
    // Resident memory would otherwise move in steps of 2 MB, which hide a slope.
    fs::write("/sys/kernel/mm/transparent_hugepage/enabled", "never")?;
    let server = Server::start("-a --kernel --user --max-locks 10")?;
    let open_files = format!("/proc/{}/fd", server.process.pid());
    let (began, mut processes, mut readings) = (Instant::now(), 0, Vec::new());
    while began.elapsed() < Duration::from_secs(600) {
        // New files, ids, mappings and lock addresses, which must all be forgotten again.
        let folder = temp_dir()?;
        let program = folder.path().join("turns");
        fs::copy(workload("turns")?, &program)?;
        for _ in 0..10 {
            Command::new(&program).arg("1").succeed()?;
            processes += 1;
        }
        let page = server.metrics()?;
        readings.push((
            began.elapsed().as_secs() / 60,
            sum(&page, "process_resident_memory_bytes") / 1e6,
        ));
    }
    let peak = |minute| readings.iter().filter(|r| r.0 == minute).map(|r| r.1).fold(0.0, f64::max);
    let peaks: Vec<_> = (0..10).map(peak).collect();
    let page = server.metrics()?;
    let waits = sum(&page, "rperf_lock_contended_total");
    println!(
        "{processes} processes, {waits} waits, {} scrapes; MB by minute: {peaks:.1?}",
        readings.len()
    );
    assert!(waits >= f64::from(processes * 7), "{page}");
    assert!(page.lines().count() < 400, "{page}");
    let open_files = fs::read_dir(open_files)?.count();
    assert!(open_files < 64 + readings.len() / 5, "{open_files} files are open");
    // The first minutes fill the cache of the 2,048 address spaces that ended last. After that a
    // hash table may still double once, whereas a leak grows in every minute.
    let level_minutes = peaks[4..].windows(2).filter(|pair| pair[1] - pair[0] < 0.15).count();
    assert!(level_minutes >= 3 && peaks[9] - peaks[4] < 4.0, "MB by minute: {peaks:.1?}");
    Ok(())
}

e2e!(serve_exports_request_times_and_their_delay_by_kind);
fn serve_exports_request_times_and_their_delay_by_kind() -> Result<()> {
    let folder = temp_dir()?;
    let mut service = crate::latency::started("lock", folder.path())?;
    let server = Server::start(&format!("--requests --no-children -p {}", service.pid()))?;
    assert_eq!(sum(&server.metrics()?, "rperf_request_"), 0.0);
    service.send("\n")?;
    let client: Value = serde_json::from_str(&service.wait_for("count")?)?;
    let count = |page: &str| sum(page, "rperf_request_duration_seconds_count{port=\"127.0.0.1:");
    let page = server
        .metrics_when("all requests", |page| client["count"].as_f64() == Some(count(page)))?;
    let of_lock = sum(&page, "rperf_request_delay_seconds_total{kind=\"lock\"");
    assert!(2.0 * of_lock > sum(&page, "rperf_request_delay_seconds_total"), "{page}");
    Ok(())
}
