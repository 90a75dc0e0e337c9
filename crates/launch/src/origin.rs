//! What a launch is compared with the job's first by: its command and the user's variables.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use stillpoint_directory::{Directory, Origin};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Environment, Settings, quote};

/// Launchers, schedulers, shells and logins set variables that begin so.
const FOREIGN_PREFIXES: &str = "_ BASH CONDOR_ CRAY_ DBUS_ FLUX_ GPG_ HWLOC_ HYDI_ HYDRA_ I_MPI_ IPATH_ JOB_ KRB5 LS_ LSB_ LSF_ \
    MPI_ MPICH_ MPIR_ MV2_ OMPI_ OPAL_ ORTE_ PALS_ PBS_ PMI PRTE_ PSM SBATCH_ SGE_ SLURM SRUN_ SSH_ STILLPOINT_ SYSTEMD_ \
    TERM TMUX VSCODE_ VTE_ XDG_ ZES_ HFI_ GFORTRAN_UNBUFFERED_";
const FOREIGN_NAMES: &str = "COLORTERM COLUMNS CUDA_VISIBLE_DEVICES DISPLAY ENVIRONMENT GPU_DEVICE_ORDINAL HOST HOSTNAME \
    INVOCATION_ID JOURNAL_STREAM LD_AUDIT LD_PRELOAD LINES OLDPWD PS1 PWD ROCR_VISIBLE_DEVICES SHLVL STY TEMP TMP TMPDIR \
    WINDOW WINDOWID XAUTHORITY";

fn is_the_users(name: &str) -> bool {
    !FOREIGN_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
        && !FOREIGN_NAMES.split(' ').any(|it| it == name)
}

/// The origin that a job would have if this launch began it.
pub fn of_this_launch(
    command: &[OsString],
    environment: &Environment,
    settings: &Settings,
    directory: &Directory,
) -> Origin {
    let launch = env::current_dir().unwrap_or_default();
    let is_alias = |name: &&OsStr| *name != launch && fs::canonicalize(name).is_ok_and(|real| real == launch);
    let variables =
        environment.iter().map(|(name, value)| (name.to_string_lossy().into_owned(), xxh3_64(value.as_bytes())));
    Origin {
        alias: environment.get("PWD").filter(|name| Path::new(name).is_absolute()).filter(is_alias).map(Into::into),
        launch: launch.into(),
        directory: directory.path().into(),
        command: command.into(),
        variables: variables.filter(|(name, _)| is_the_users(name)).collect(),
        output: settings.output.clone(),
        ..Origin::default()
    }
}

/// Words are alike if they are equal or name one file. The job's launch folder is where it is now.
pub fn has_same_command(job: &Origin, launch: &Origin) -> bool {
    let is_alike = |(position, (then, now)): (usize, (&OsString, &OsString))| {
        let moved = job.relocation.now(then.as_ref());
        let locate = |word: &Path, origin: &Origin| locate(word, origin.launch.as_ref(), position == 0);
        then == now
            || with_moved_path(then, job) == *now
            || locate(&moved, job).is_some_and(|it| Some(it) == locate(now.as_ref(), launch))
    };
    job.command.len() == launch.command.len() && job.command.iter().zip(&launch.command).enumerate().all(is_alike)
}

/// The path may follow an option, as in `--out=$PWD/x`.
fn with_moved_path(word: &OsStr, job: &Origin) -> OsString {
    let (option, path) = word.as_bytes().split_at(word.as_bytes().iter().position(|&byte| byte == b'/').unwrap_or(0));
    OsString::from_iter([OsStr::from_bytes(option), job.relocation.now(OsStr::from_bytes(path).as_ref()).as_os_str()])
}

/// For a job that has only the text of its command on record, as in format 1.
pub fn is_same_text(command: &str, launch: &Origin) -> bool {
    let arguments = if launch.command.len() > 1 { format!(" {}", quote(&launch.command[1..])) } else { String::new() };
    let locate = |word: &OsStr| locate(word.as_ref(), launch.launch.as_ref(), true);
    let program = command.strip_suffix(&arguments).and_then(|program| locate(program.as_ref()));
    command == quote(&launch.command) || (program.is_some() && program == locate(&launch.command[0]))
}

/// The last name is not resolved, since a program can act on the name of a link to it.
fn locate(word: &Path, folder: &Path, is_program: bool) -> Option<PathBuf> {
    let path = match is_program && !word.as_os_str().as_bytes().contains(&b'/') {
        true => env::split_paths(&env::var_os("PATH")?).map(|it| folder.join(it).join(word)).find(|it| it.is_file())?,
        false => folder.join(word),
    };
    let real = fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?);
    (is_program || real.exists()).then_some(real)
}

pub fn changed_variables<'a>(job: &'a Origin, launch: &'a Origin) -> BTreeSet<&'a String> {
    let names = job.variables.keys().chain(launch.variables.keys());
    names.filter(|&name| job.variables.get(name) != launch.variables.get(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_known_by_the_files_that_it_names() {
        let folder = tempfile::tempdir().unwrap();
        ["solver", "a.in", "b.in"].iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
        let launch = |line: &str| Origin {
            launch: folder.path().into(),
            command: line.replace("$PWD", folder.path().to_str().unwrap()).split(' ').map(Into::into).collect(),
            ..Origin::default()
        };
        for (line, is_same) in [
            ("$PWD/solver a.in 3", true),
            ("././solver $PWD/a.in 3", true),
            ("./solver b.in 3", false),
            ("./solver a.in ./3", false),
            ("./solver a.in", false),
        ] {
            assert_eq!(has_same_command(&launch("./solver a.in 3"), &launch(line)), is_same, "{line}");
        }
        assert!(is_same_text("./solver a.in", &launch("$PWD/solver a.in")));
        assert!(!is_same_text("./solver a.in", &launch("$PWD/solver b.in")));
    }
}
