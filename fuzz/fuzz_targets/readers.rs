//! Gives the same bytes to each reader of the directory: as they are, and under a correct checksum.

#![no_main]

use std::fs;
use std::path::Path;

use stillpoint_directory::record::{self, Record, VERSION};
use stillpoint_directory::{Job, Manifest};
use stillpoint_image::{Error, Source, format1, verify};
use xxhash_rust::xxh3::xxh3_64;

fn read_record<R: Record>(body: &[u8]) {
    let _ = record::decode::<R>(body);
    let head = format!("stillpoint {} {VERSION} {} {:016x}\n", R::KIND, body.len(), xxh3_64(body));
    if let Ok(accepted) = record::decode::<R>(&[head.as_bytes(), body].concat()) {
        assert!(record::decode::<R>(&record::encode(&accepted)).is_ok());
    }
}

/// The bytes are the index of checkpoint 0, which follows no chunks.
fn read_image(folder: &Path, index: &[u8], magic: &[u8], verify: fn(&Source) -> Result<(), Error>) {
    let bytes = [index, &(index.len() as u64).to_le_bytes(), magic].concat();
    fs::write(folder.join("0"), &bytes).unwrap();
    let data_file = |number: u64| folder.join(number.to_string());
    let _ = verify(&Source { number: 0, data_file: &data_file, kept_files: folder, checksum: xxh3_64(&bytes) });
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read_record::<Job>(bytes);
    read_record::<Manifest>(bytes);
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    read_image(folder.path(), bytes, b"STILLIM1", format1::verify);
    read_image(folder.path(), bytes, b"STILLIM2", verify);
});
