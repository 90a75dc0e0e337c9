//! Which standard input rank 0 goes on with: the checkpoint's, or this launch's.

use std::os::fd::OwnedFd;

use anyhow::Result;
use stillpoint_directory::{Directory, Manifest};

use super::WAYS_OUT;
use super::choice::{self, Objection};
use crate::Settings;
use crate::input::{Feed, Likeness};

pub struct Supply {
    given: Option<Feed>,
    /// This launch's, as an older checkpoint may need it after all.
    stream: Option<OwnedFd>,
    takes_any: bool,
    pub feed: Option<Feed>,
    pub remark: Option<&'static str>,
}

impl Supply {
    pub fn new(directory: &Directory, settings: &Settings) -> Result<Self> {
        let given = Feed::of_launcher(directory, settings.undo_limit, None)?;
        let stream = rustix::stdio::stdin().try_clone_to_owned().ok();
        Ok(Self { given, stream, takes_any: settings.any_input, feed: given, remark: None })
    }

    /// Before memory is staged, of which a pump would keep a copy.
    pub fn prepare(&mut self, directory: &Directory, manifest: &Manifest) -> Result<(), Objection> {
        choice::check_input(directory, manifest)?;
        let refusal = |error: anyhow::Error| Objection::Refusal(format!("{error:#}"));
        self.stream.iter().try_for_each(rustix::stdio::dup2_stdin).map_err(|errno| refusal(errno.into()))?;
        (self.feed, self.remark) = (self.given, None);
        let Some(input) = &manifest.input else { return Ok(()) };
        self.remark = match Feed::compare(self.given, Some(&input.digest)) {
            Likeness::Same => None,
            Likeness::None => (input.was_read).then_some("this launch has no standard input, so the saved one goes on"),
            Likeness::Other if self.takes_any => Some("--any-input: standard input differs, and the saved one goes on"),
            // A shell's loop hands its own input to a program that never looks at it.
            Likeness::Other if !input.was_read => return Ok(()),
            Likeness::Other => {
                return Err(Objection::Refusal(format!(
                    "the job in {} had other standard input; give it that input or none, pass --any-input to go on with \
                     the saved input, {WAYS_OUT}",
                    directory.path().display()
                )));
            }
        };
        self.feed = Feed::of_checkpoint(directory, input).map_err(refusal)?;
        Ok(())
    }
}
