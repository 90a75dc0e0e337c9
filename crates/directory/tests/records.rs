//! The readers of records accept what was written, and nothing else.

use std::fs::File;

use proptest::prelude::*;
use stillpoint_directory::record::{self, Damage};
use stillpoint_directory::{Directory, Error, Job, JobState, Manifest, RankData};

fn manifests() -> impl Strategy<Value = Manifest> {
    let rank = (any::<[u64; 3]>(), prop::collection::vec(0..100u64, 0..4)).prop_map(
        |([bytes, memory_bytes, checksum], needs_checkpoints)| RankData {
            bytes,
            memory_bytes,
            checksum,
            needs_checkpoints,
        },
    );
    (100u64.., any::<[u64; 4]>(), prop::collection::vec(rank, 1..6), prop::collection::btree_set(".*", 0..4)).prop_map(
        |(number, [time_ms, duration_us, pause_us, lost_us], ranks, needs_files)| Manifest {
            number,
            time_ms,
            duration_us,
            pause_us,
            lost_us,
            ranks,
            needs_files,
            ..Manifest::default()
        },
    )
}

proptest! {
    #[test]
    fn a_manifest_reads_back(manifest in manifests()) {
        prop_assert_eq!(record::decode(&record::encode(&manifest)), Ok(manifest));
    }

    #[test]
    fn any_changed_byte_is_noticed(manifest in manifests(), at: prop::sample::Index, in_head: bool, flip in 1u8..) {
        let mut bytes = record::encode(&manifest);
        let at = at.index(if in_head { 48 } else { bytes.len() });
        bytes[at] ^= flip;
        prop_assert!(record::decode::<Manifest>(&bytes).is_err());
    }

    #[test]
    fn any_truncation_or_addition_is_noticed(manifest in manifests(), at: prop::sample::Index, extra: u8) {
        let bytes = record::encode(&manifest);
        prop_assert!(record::decode::<Manifest>(&bytes[..at.index(bytes.len())]).is_err());
        prop_assert!(record::decode::<Manifest>(&[bytes, vec![extra]].concat()).is_err());
    }

    #[test]
    fn noise_is_refused(head in "(stillpoint (job|manifest) 1 [0-9]{1,22} [0-9a-f]{16}\n)?", noise: Vec<u8>) {
        let bytes = [head.into_bytes(), noise].concat();
        prop_assert!(record::decode::<Manifest>(&bytes).is_err());
        prop_assert!(record::decode::<Job>(&bytes).is_err());
    }
}

#[test]
fn a_later_format_is_named() {
    assert_eq!(record::decode::<Manifest>(b"stillpoint manifest 2 anything\n"), Err(Damage::Version(2)));
}

#[test]
fn a_runtime_outside_the_directory_is_refused() {
    let job = Job {
        id: "1".into(),
        state: JobState::Saved,
        command: "./solver".into(),
        ranks: 2,
        runtime: "../../other.so".into(),
        started_ms: 0,
        batch_job: None,
    };
    assert!(matches!(record::decode::<Job>(&record::encode(&job)), Err(Damage::Content(_))));
}

#[test]
fn an_absurd_size_is_refused_unread() {
    let folder = tempfile::tempdir().unwrap();
    let directory = Directory::create(&folder.path().join("ckpt")).unwrap();
    directory.prepare(1).unwrap();
    let head = format!("stillpoint manifest 1 {} {:016x}\n", 1u64 << 40, 0);
    std::fs::write(directory.manifest_path(1), &head).unwrap();
    File::options()
        .write(true)
        .open(directory.manifest_path(1))
        .unwrap()
        .set_len((1 << 40) + head.len() as u64)
        .unwrap();
    assert!(matches!(directory.manifest(1), Err(Error::Damaged { damage: Damage::TooLarge, .. })));
}
