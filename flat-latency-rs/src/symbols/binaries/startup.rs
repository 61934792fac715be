//! The files that a command will have loaded when it starts.

use super::Binary;
use crate::model::error::{Error, Result};
use nix::unistd::{AccessFlags, access};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Linux follows this many `#!` lines.
const SCRIPT_DEPTH: usize = 4;

/// The command's executable, or its script's interpreter, and then the libraries.
pub(super) fn files(command: &Command) -> Result<Vec<Binary>> {
    let program = command.get_program();
    let mut path = locate(program, command).ok_or_else(|| {
        Error::NotFound(format!("cannot run {}: there is no such program", program.display()))
    })?;
    for _ in 0..SCRIPT_DEPTH {
        let Some(interpreter) = script_interpreter(&path, command) else { break };
        path = interpreter;
    }
    // What is not ELF may still run, and probes that name a FILE need none of this.
    let Ok(executable) = Binary::open(&path.canonicalize().unwrap_or(path)) else {
        return Ok(Vec::new());
    };
    let libraries = libraries(&executable, command);
    Ok([executable]
        .into_iter()
        .chain(libraries.iter().filter_map(|path| Binary::open(path).ok()))
        .collect())
}

/// An environment variable as the command will see it.
pub(crate) fn variable(command: &Command, name: &str) -> Option<OsString> {
    match command.get_envs().find(|(key, _)| *key == name) {
        Some((_, value)) => value.map(OsStr::to_owned),
        None => std::env::var_os(name),
    }
}

fn locate(program: &OsStr, command: &Command) -> Option<PathBuf> {
    let directory = command.get_current_dir().unwrap_or(Path::new(""));
    if program.as_bytes().contains(&b'/') {
        return Some(directory.join(program)).filter(|path| path.exists());
    }
    let search = variable(command, "PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut candidates =
        std::env::split_paths(&search).map(|place| directory.join(place).join(program));
    candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn script_interpreter(path: &Path, command: &Command) -> Option<PathBuf> {
    let mut head = Vec::new();
    File::open(Some(path).filter(|path| path.is_file())?)
        .ok()?
        .take(256)
        .read_to_end(&mut head)
        .ok()?;
    let line = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let mut interpreter = words.next()?;
    if interpreter.ends_with(b"/env") {
        interpreter = words.find(|word| !word.starts_with(b"-") && !word.contains(&b'='))?;
    }
    locate(OsStr::from_bytes(interpreter), command)
}

/// Asks the program's own loader, which alone knows all the rules. It runs no code of the program.
fn libraries(executable: &Binary, command: &Command) -> Vec<PathBuf> {
    let is_loader =
        |path: &String| path.rsplit('/').next().is_some_and(|name| name.starts_with("ld"));
    let Some(loader) = executable.elf.interpreter().filter(is_loader) else { return Vec::new() };
    let mut list = Command::new(loader);
    list.arg("--list").arg(&executable.open.path).env_clear().stdin(Stdio::null());
    list.envs(
        ["LD_LIBRARY_PATH", "LD_PRELOAD"]
            .into_iter()
            .filter_map(|name| Some((name, variable(command, name)?))),
    );
    let directory = command.get_current_dir().unwrap_or(Path::new("."));
    let Ok(output) = list.current_dir(directory).output() else { return Vec::new() };
    let path_in = |line: &str| {
        let (names, _address) = line.trim_start().rsplit_once(" (0x")?;
        let path = names.split_once(" => ").map_or(names, |(_, path)| path);
        directory.join(Some(path).filter(|path| path.contains('/'))?).canonicalize().ok()
    };
    String::from_utf8_lossy(&output.stdout).lines().filter_map(path_in).collect()
}
