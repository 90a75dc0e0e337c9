//! The constructors of communicators with a topology. The descriptor records what the engine made.

use super::constructor::derive;
use crate::abi::{Handle, Word};
use crate::argument::Pointer;
use crate::error::Result;
use crate::libmpi::real;
use crate::virtual_id::topology::Weights;
use crate::virtual_id::{Comm, Info, Object};

pub fn cart_create(
    parent: &Object<Comm>,
    dimensions: i32,
    sizes: Word,
    periodic: Word,
    reorder: i32,
    new: Pointer<Handle>,
) -> Result<()> {
    derive(parent, new, |new| real::Cart_create(parent, dimensions, sizes, periodic, reorder, new))
}

pub fn cart_sub(parent: &Object<Comm>, kept: Word, new: Pointer<Handle>) -> Result<()> {
    derive(parent, new, |new| real::Cart_sub(parent, kept, new))
}

pub fn graph_create(
    parent: &Object<Comm>,
    nodes: i32,
    index: Word,
    edges: Word,
    reorder: i32,
    new: Pointer<Handle>,
) -> Result<()> {
    derive(parent, new, |new| real::Graph_create(parent, nodes, index, edges, reorder, new))
}

pub fn dist_graph_create(
    parent: &Object<Comm>,
    count: i32,
    sources: Word,
    degrees: Word,
    destinations: Word,
    weights: Word,
    info: Option<&Object<Info>>,
    reorder: i32,
    new: Pointer<Handle>,
) -> Result<()> {
    let info = Info::copy_of(info);
    derive(parent, new, |new| {
        let (weights, info) = (Weights::translate(weights), info.to_engine()?);
        real::Dist_graph_create(parent, count, sources, degrees, destinations, weights, info.0, reorder, new)
    })
}

pub fn dist_graph_create_adjacent(
    parent: &Object<Comm>,
    in_degree: i32,
    sources: Word,
    source_weights: Word,
    out_degree: i32,
    destinations: Word,
    destination_weights: Word,
    info: Option<&Object<Info>>,
    reorder: i32,
    new: Pointer<Handle>,
) -> Result<()> {
    let info = Info::copy_of(info);
    derive(parent, new, |new| {
        let ([from, to], info) = ([source_weights, destination_weights].map(Weights::translate), info.to_engine()?);
        real::Dist_graph_create_adjacent(
            parent,
            in_degree,
            sources,
            from,
            out_degree,
            destinations,
            to,
            info.0,
            reorder,
            new,
        )
    })
}

pub fn dist_graph_neighbors(
    comm: &Object<Comm>,
    in_degree: i32,
    sources: Word,
    source_weights: Word,
    out_degree: i32,
    destinations: Word,
    destination_weights: Word,
) -> Result<()> {
    let [from, to] = [source_weights, destination_weights].map(Weights::translate);
    real::Dist_graph_neighbors(comm, in_degree, sources, from, out_degree, destinations, to)
}
