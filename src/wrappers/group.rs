//! Groups.

use crate::abi::{self, Handle};
use crate::argument::{Pointer, length};
use crate::error::{Error, Result, require};
use crate::virtual_id::{Group, Object};
use std::collections::{HashMap, HashSet};
use stillpoint_protocol::WorldRank;

/// First rank, last rank and stride.
type Range = [i32; 3];

pub fn size(group: &Object<Group>, size: Pointer<i32>) -> Result<()> {
    size.write(group.members.len() as i32)
}

pub fn rank(group: &Object<Group>, rank: Pointer<i32>) -> Result<()> {
    rank.write(group.members.own_rank().unwrap_or(abi::UNDEFINED))
}

pub fn translate_ranks(
    from: &Object<Group>,
    count: i32,
    ranks: Pointer<i32>,
    to: &Object<Group>,
    translated: Pointer<i32>,
) -> Result<()> {
    let ranks = ranks.slice(length(count).or(Err(Error::ARG))?)?.to_vec();
    let positions: HashMap<_, _> = to.members.iter().zip(0..).collect();
    let translate = |rank| match rank {
        abi::PROC_NULL => Ok(rank),
        _ => Ok(*positions.get(&from.members.get(rank).ok_or(Error::RANK)?).unwrap_or(&abi::UNDEFINED)),
    };
    translated.write_all(ranks.into_iter().map(translate).collect::<Result<Vec<_>>>()?)
}

pub fn compare(first: &Object<Group>, second: &Object<Group>, result: Pointer<i32>) -> Result<()> {
    result.write(first.members.compare(&second.members))
}

fn give(members: impl Iterator<Item = WorldRank>, new: Pointer<Handle>) -> Result<()> {
    new.check()?;
    new.write(Group::give(members.collect()))
}

fn without(group: &Group, excluded: HashSet<WorldRank>) -> impl Iterator<Item = WorldRank> {
    group.members.iter().filter(move |member| !excluded.contains(member))
}

pub fn union(first: &Object<Group>, second: &Object<Group>, new: Pointer<Handle>) -> Result<()> {
    give(first.members.iter().chain(without(second, first.members.set())), new)
}

pub fn intersection(first: &Object<Group>, second: &Object<Group>, new: Pointer<Handle>) -> Result<()> {
    let second = second.members.set();
    give(first.members.iter().filter(|member| second.contains(member)), new)
}

pub fn difference(first: &Object<Group>, second: &Object<Group>, new: Pointer<Handle>) -> Result<()> {
    give(without(first, second.members.set()), new)
}

/// The members with these ranks, which must be valid and distinct.
fn select(group: &Group, ranks: impl Iterator<Item = i32>) -> Result<Vec<WorldRank>> {
    let mut seen = HashSet::new();
    ranks.map(|rank| group.members.get(rank).filter(|_| seen.insert(rank)).ok_or(Error::RANK)).collect()
}

fn listed(group: &Group, count: i32, ranks: Pointer<i32>) -> Result<Vec<WorldRank>> {
    select(group, ranks.slice(length(count).or(Err(Error::ARG))?)?.iter().copied())
}

fn ranged(group: &Group, count: i32, ranges: Pointer<Range>) -> Result<Vec<WorldRank>> {
    let ranges = ranges.slice(length(count).or(Err(Error::ARG))?)?.iter().map(|range| range.map(i64::from));
    require(
        ranges.clone().all(|[first, last, stride]| stride != 0 && (last - first) * stride.signum() >= 0),
        abi::ERR_ARG,
    )?;
    let ranks =
        |[first, last, stride]: [i64; 3]| (0..=(last - first) / stride).map(move |step| (first + step * stride) as i32);
    select(group, ranges.flat_map(ranks))
}

pub fn include(group: &Object<Group>, count: i32, ranks: Pointer<i32>, new: Pointer<Handle>) -> Result<()> {
    give(listed(group, count, ranks)?.into_iter(), new)
}

pub fn exclude(group: &Object<Group>, count: i32, ranks: Pointer<i32>, new: Pointer<Handle>) -> Result<()> {
    give(without(group, listed(group, count, ranks)?.into_iter().collect()), new)
}

pub fn include_ranges(group: &Object<Group>, count: i32, ranges: Pointer<Range>, new: Pointer<Handle>) -> Result<()> {
    give(ranged(group, count, ranges)?.into_iter(), new)
}

pub fn exclude_ranges(group: &Object<Group>, count: i32, ranges: Pointer<Range>, new: Pointer<Handle>) -> Result<()> {
    give(without(group, ranged(group, count, ranges)?.into_iter().collect()), new)
}
