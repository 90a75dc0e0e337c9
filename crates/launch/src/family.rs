//! Which processes make up a rank: the MPI process and its descendants, or with `--save-script` the whole script.

use anyhow::{Result, ensure};
use stillpoint_image::{descriptors, family};
use stillpoint_interpose::{shield, spawn};

use crate::handoff::{self, Handoff};
use crate::script::{self, Standing};
use crate::{Environment, Place, Settings};

/// For the library's constructor, in every process that has it.
pub fn join_family() {
    if spawn::is_descendant() {
        stillpoint_image::attributes::note_inherited();
    } else if spawn::family() == 0 {
        take_up_script(&Environment::of_this_process());
    }
    family::join();
}

/// The first process of a script that is to be saved. The programs that it executes inherit all this.
fn take_up_script(environment: &Environment) -> Option<()> {
    let settings =
        Settings::read(environment).ok().filter(|it| it.save_script && handoff::is_for_this_process(environment))?;
    spawn::set_family(Handoff::read(environment).ok()?.family);
    shield::lower(signal_set(&settings.stop_on));
    Some(())
}

pub fn signal_set(signals: &[i32]) -> u64 {
    signals.iter().fold(0, |set, signal| set | 1 << (signal - 1))
}

/// At `MPI_Init`: settles what is saved with this process. Returns where it stands in its script, if that is saved.
pub(crate) fn settle(
    settings: &Settings,
    handoff: &Handoff,
    place: &Place,
    is_launched: bool,
) -> Result<Option<Standing>> {
    let standing = script::standing();
    if let Some(standing) = &standing {
        ensure!(
            (standing.rank, standing.size) == (place.rank, place.size),
            "--save-script cannot save a script that runs the launcher; put the launcher first, as in \
             `mpirun ... stillpoint run --save-script -- SCRIPT`"
        );
        family::include_script(standing.script);
    } else {
        ensure!(!settings.save_script, "--save-script (STILLPOINT_SAVE_SCRIPT) works only with `stillpoint run`");
        family::found();
        if !is_launched && place.rank == 0 {
            tracing::warn!(
                "only the MPI program is saved, not the script that started it: after a stop the script goes on at once, \
                 with status 75, and a resume runs none of it; pass --save-script to save it too"
            );
        }
    }
    descriptors::note_script(&handoff.launchers, standing.is_some());
    Ok(standing)
}
