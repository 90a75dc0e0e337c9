//! `stillpoint checkpoint`: asks a running job for a checkpoint and waits for the answer.

use std::path::Path;

pub fn checkpoint(_path: &Path, _stop: bool) -> anyhow::Result<()> {
    let _progress = crate::output::spinner();
    anyhow::bail!("this build cannot reach a running job")
}
