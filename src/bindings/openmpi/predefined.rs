//! Fortran's predefined callbacks and functions, which Open MPI's C library exports under their upper-case names.

use crate::abi::Word;
use crate::wrappers::environment;

pub extern "C" fn duplicate<V: Copy>(
    _: Word,
    _: Word,
    _: Word,
    value: &V,
    copy: &mut V,
    flag: &mut i32,
    code: &mut i32,
) {
    (*copy, *flag, *code) = (*value, 1, 0);
}

pub extern "C" fn copy_nothing(_: Word, _: Word, _: Word, _: Word, _: Word, flag: &mut i32, code: &mut i32) {
    (*flag, *code) = (0, 0);
}

pub extern "C" fn delete_nothing(_: Word, _: Word, _: Word, _: Word, code: &mut i32) {
    *code = 0;
}

pub extern "C" fn convert_nothing(_: Word, _: Word, _: Word, _: Word, _: Word, _: Word, code: &mut i32) {
    *code = 0;
}

pub extern "C" fn time(seconds: &mut f64) {
    *seconds = environment::wtime();
}

pub extern "C" fn tick(seconds: &mut f64) {
    *seconds = environment::wtick();
}

pub extern "C" fn add(base: &isize, offset: &isize, sum: &mut isize) {
    *sum = base.wrapping_add(*offset);
}

pub extern "C" fn subtract(first: &isize, second: &isize, difference: &mut isize) {
    *difference = first.wrapping_sub(*second);
}
