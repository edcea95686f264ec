//! Other programs: finding them, running them and talking to them.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use super::{PATIENCE, eventually_some};

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A program that `scripts/tools` provides, with no kubeconfig until the caller names one.
pub fn tool(name: &str) -> Command {
    let package = if name == "moto-python" { "python" } else { name };
    let folder = run(Command::new(repository("scripts/tools")).arg(package));
    let mut command = Command::new(Path::new(folder.trim()).join(name));
    command.env("KUBECONFIG", "/dev/null");
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// The status and body, or `None` if nothing answers.
pub fn http_get(url: &str) -> Option<(u16, String)> {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = config.timeout_global(Some(Duration::from_secs(60))).build().new_agent();
    let mut response = agent.get(url).call().ok()?;
    let body = response.body_mut().with_config().limit(u64::MAX).read_to_string().ok()?;
    Some((response.status().as_u16(), body))
}

pub(super) fn signal(child: &Child, name: &str) {
    run(Command::new("bash").args(["-c", r#"kill -s "$0" "$1""#, name]).arg(child.id().to_string()));
}

/// A program in the background, with both its outputs in one file. It is killed when this is dropped.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: command.spawn().expect("the program starts"), log }
    }

    /// `name` is as `kill -s` takes it: TERM, KILL, STOP, CONT.
    pub fn signal(&mut self, name: &str) {
        // Once a process is reaped, its id may be another's.
        assert!(self.is_running(), "the process has already ended:\n{}", self.tail());
        signal(&self.child, name);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually_some("the process ends", PATIENCE, || self.child.try_wait().unwrap())
    }

    /// The whole lines that it has written so far.
    pub fn output(&self) -> String {
        let mut output = String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned();
        output.truncate(output.rfind('\n').map_or(0, |end| end + 1));
        output
    }

    fn tail(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the end of {} ---\n{}", self.log.display(), self.tail());
        }
    }
}
