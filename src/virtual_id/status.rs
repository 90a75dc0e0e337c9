//! Reads the private part of a status, which only the library knows.

use super::Datatype;
use crate::abi::Status;
use crate::libmpi::real;

impl Status {
    pub fn bytes(mut self) -> usize {
        let mut count = 0usize;
        real::Get_elements_x(&mut self, Datatype::byte(), &mut count).expect("any status has a length in bytes");
        count
    }

    pub fn is_cancelled(mut self) -> bool {
        let mut flag = 0i32;
        real::Test_cancelled(&mut self, &mut flag).is_ok() && flag != 0
    }
}
