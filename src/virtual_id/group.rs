//! Groups, which are only lists of ranks and so live here and not in the engine.

use super::table::kind;
use super::{Kind, Members, Ref};
use crate::abi::{self, Handle, Real};

pub struct Group {
    pub members: Members,
}

impl Kind for Group {
    kind!(Group, 2, ERR_GROUP, group);

    fn predefine(_empty: usize) -> Option<Self> {
        Some(Self { members: Members::from_iter([]) })
    }
}

impl Group {
    pub fn give(members: Members) -> Handle {
        match members.len() {
            0 => Self::predefined(abi::group::GROUP_EMPTY).handle(),
            _ => Ref::new(Real::default(), Self { members }).give(),
        }
    }
}
