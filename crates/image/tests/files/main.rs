//! Descriptors and files, captured in one process and restored in another. Memory plays no part here, so a case finds
//! its descriptors again by number. The end-to-end tests take the same states through a whole checkpoint.

mod job;
mod kinds;
mod refusals;
mod rollback;
mod streams;
