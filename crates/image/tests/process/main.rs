//! Processes that are saved, killed and restored.

#[expect(dead_code)]
mod job;
#[expect(dead_code)]
mod subject;
mod threads;

#[global_allocator]
static ALLOCATOR: stillpoint_image::Allocator = stillpoint_image::Allocator;
