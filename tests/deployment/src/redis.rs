//! A real Redis or Valkey on loopback: the program that `REDIS_SERVER` names, or `redis-server`.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use redis::{Client, FromRedisValue, InfoDict, RedisResult};
use tempfile::TempDir;

/// Killed when dropped.
pub struct Redis {
    pub port: u16,
    dir: TempDir,
    settings: String,
    server: Option<Child>,
}

impl Redis {
    /// With every write fsynced, as sealpipe wants it.
    pub fn start() -> Self {
        Self::with("")
    }

    /// With more lines of redis.conf, in which `PORT` stands for the port.
    pub fn with(settings: &str) -> Self {
        let dir = tempfile::tempdir().expect("there is a scratch folder");
        let mut redis = Self { port: 0, dir, settings: settings.into(), server: None };
        // Another test may take the port first.
        let is_up = (0..5).any(|_| {
            let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
            redis.port = free.expect("loopback has a free port").port();
            redis.launch()
        });
        assert!(is_up, "Redis did not start: {}", redis.log());
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// A `[state]` table to end a config with. More of its keys may follow.
    pub fn table(&self, key_prefix: &str) -> String {
        let url = self.url();
        format!("\n[state]\ntype = \"redis\"\nurl = {url:?}\nkey_prefix = {key_prefix:?}\n")
    }

    /// As a crash does.
    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }

    /// On the same port, with what it has on disk.
    pub fn restart(&mut self) {
        self.kill();
        assert!(self.launch(), "Redis did not start again: {}", self.log());
    }

    /// The folder with all that it keeps.
    pub fn data(&self) -> PathBuf {
        self.dir.path().join("appendonlydir")
    }

    /// Runs a command with all rights, whatever the settings ask of other clients.
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let socket = self.dir.path().join("admin.sock");
        let client = Client::open(format!("unix://{}?user=admin&pass=any", socket.display()))?;
        redis::cmd(command[0]).arg(&command[1..]).query(&mut client.get_connection()?)
    }

    /// The user and system time that it has used.
    pub fn cpu(&self) -> Duration {
        let info: InfoDict = self.query(&["INFO", "cpu"]).expect("Redis answers");
        let seconds =
            ["used_cpu_user", "used_cpu_sys", "used_cpu_user_children", "used_cpu_sys_children"];
        Duration::from_secs_f64(seconds.iter().filter_map(|name| info.get::<f64>(name)).sum())
    }

    fn launch(&mut self) -> bool {
        let own = "bind 127.0.0.1\nport PORT\nunixsocket admin.sock\nlogfile redis.log\nsave ''\n\
                   appendonly yes\nappendfsync always\nuser admin on nopass ~* +@all\n";
        let settings = format!("{own}{}\n", self.settings).replace("PORT", &self.port.to_string());
        fs::write(self.dir.path().join("redis.conf"), settings).expect("the folder is writable");
        let mut command =
            Command::new(env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
        command.arg("redis.conf").current_dir(self.dir.path()).stdin(Stdio::null());
        let server = command.spawn().expect("REDIS_SERVER or PATH leads to redis-server");
        self.server = Some(server);
        let start = Instant::now();
        while self.query::<u64>(&["DBSIZE"]).is_err() {
            let has_ended = self.server.as_mut().is_some_and(|s| !matches!(s.try_wait(), Ok(None)));
            if has_ended || start.elapsed() > Duration::from_secs(60) {
                self.kill();
                return false;
            }
            thread::sleep(Duration::from_millis(10));
        }
        true
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("redis.log")).unwrap_or_default()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
