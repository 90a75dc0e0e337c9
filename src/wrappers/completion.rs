//! The wait and test families. Where `FREES` is false they only look, as `MPI_Request_get_status` does.

use crate::abi::{self, Handle, Status};
use crate::argument::{Pointer, Statuses, length};
use crate::error::{Error, Result, require};
use crate::gate::thread::Thread;
use crate::job::JOB;
use crate::messaging::batch;
use crate::messaging::wait::{self, Awaited};
use crate::virtual_id::request::Work;
use crate::virtual_id::{Kind, Object, Request};

/// The request behind a handle, unless that is null or stands for a persistent one that is not started.
#[inline(always)]
fn active(handle: Handle) -> Result<Option<&'static Object<Request>>> {
    if handle == Request::null() {
        return Ok(None);
    }
    Ok(Some(Request::find(handle)?).filter(|request| !request.is_inactive()))
}

/// Gives the program a complete request's status, and takes its handle back.
#[inline(always)]
fn conclude<const FREES: bool>(
    place: Pointer<Handle>,
    request: &'static Object<Request>,
    status: Status,
) -> Result<Status> {
    if status.error != 0 || matches!(request.work, Work::Persistent(_) | Work::Own(_)) {
        return conclude_unusual::<FREES>(place, request, status);
    }
    if FREES {
        request.take_back()?;
        place.write(Request::null())?;
    }
    Ok(status)
}

#[inline(never)]
fn conclude_unusual<const FREES: bool>(
    place: Pointer<Handle>,
    request: &'static Object<Request>,
    mut status: Status,
) -> Result<Status> {
    let started = request.started().share();
    if let Work::Own(operation) = &started.work {
        status = operation.report(status);
        if FREES && let Err(error) = operation.release() {
            status.error = error.code();
        }
    }
    if status.error != 0 {
        Thread::current().blamed.set(Some(request.comm));
    }
    match &request.work {
        _ if !FREES => {}
        Work::Persistent(persistent) => drop(persistent.active.take()),
        _ => place.write(Request::null()).and(request.take_back().map(drop))?,
    }
    Ok(status)
}

#[inline(always)]
pub fn wait(place: Pointer<Handle>, status: Statuses) -> Result<()> {
    let Some(request) = active(place.read()?)? else { return status.report_empty() };
    if let Some(receipts) = request.plain_receipts()
        && let Some(result) = wait::briefly(&mut request.engine.get(), status)
    {
        JOB.received.set(JOB.received.get() + receipts);
        Thread::current().blamed.set(result.is_err().then_some(request.comm));
        request.take_back()?;
        place.write(Request::null()).and(result)
    } else {
        wait_long(place, request, status)
    }
}

#[inline(never)]
fn wait_long(place: Pointer<Handle>, request: &'static Object<Request>, status: Statuses) -> Result<()> {
    status.report(conclude::<true>(place, request, wait::for_request(request))?)
}

#[inline(always)]
fn test_one<const FREES: bool>(
    handle: Handle,
    place: Pointer<Handle>,
    flag: Pointer<i32>,
    status: Statuses,
) -> Result<()> {
    let Some(request) = active(handle)? else { return flag.write(1).and_then(|()| status.report_empty()) };
    let outcome = request.poll();
    flag.write(i32::from(outcome.is_some()))?;
    match outcome {
        Some(outcome) => status.report(conclude::<FREES>(place, request, outcome)?)?,
        None => wait::polled_in_vain(),
    }
    Ok(())
}

#[inline(always)]
pub fn test(place: Pointer<Handle>, flag: Pointer<i32>, status: Statuses) -> Result<()> {
    test_one::<true>(place.read()?, place, flag, status)
}

pub fn get_status(handle: Handle, flag: Pointer<i32>, status: Statuses) -> Result<()> {
    test_one::<false>(handle, Pointer::null(), flag, status)
}

/// The program's array of requests, all of them valid.
#[derive(Clone, Copy)]
struct Requests {
    handles: Pointer<Handle>,
    length: usize,
}

impl Requests {
    #[inline(always)]
    fn new(count: i32, handles: Pointer<Handle>) -> Result<Self> {
        let length = length(count)?;
        handles.slice(length)?.iter().try_for_each(|&handle| active(handle).map(drop))?;
        Ok(Self { handles, length })
    }

    #[inline(always)]
    fn get(self, index: usize) -> Option<&'static Object<Request>> {
        self.handles.at(index).read().and_then(active).ok()?
    }

    #[inline(always)]
    fn active(self) -> impl Iterator<Item = &'static Object<Request>> {
        (0..self.length).filter_map(move |index| self.get(index))
    }

    #[inline(always)]
    fn are_all_complete(self) -> bool {
        self.active().all(|request| request.started().outcome().is_some())
    }

    /// Whether a wait for any would end: one is complete, or none is active.
    fn is_any_complete(self) -> bool {
        self.active().next().is_none() || self.active().any(|request| request.started().outcome().is_some())
    }

    fn poll(self, is_enough: impl Fn(Self) -> bool) -> bool {
        is_enough(self) || {
            batch::poll(self.active());
            is_enough(self)
        }
    }

    fn wait(self, is_enough: impl Fn(Self) -> bool) {
        wait::until(|| self.poll(&is_enough).then_some(()), || Awaited::requests(self.active()));
    }

    fn test(self, is_enough: impl Fn(Self) -> bool) -> bool {
        self.poll(is_enough) || {
            wait::polled_in_vain();
            false
        }
    }

    #[inline(always)]
    fn conclude<const FREES: bool>(self, index: usize) -> Result<Option<Status>> {
        let complete = self.get(index).and_then(|request| Some((request, request.started().outcome()?)));
        complete.map(|(request, status)| conclude::<FREES>(self.handles.at(index), request, status)).transpose()
    }

    #[inline(always)]
    fn conclude_all<const FREES: bool>(self, statuses: Statuses) -> Result<()> {
        let mut has_failed = false;
        for index in 0..self.length {
            let status = self.conclude::<FREES>(index)?.unwrap_or_else(Status::empty);
            has_failed |= status.error != 0;
            statuses.at(index).store(status);
        }
        require(!has_failed, abi::ERR_IN_STATUS)
    }

    fn conclude_any<const FREES: bool>(self, which: Pointer<i32>, status: Statuses) -> Result<()> {
        which.write(abi::UNDEFINED)?;
        for index in 0..self.length {
            if let Some(outcome) = self.conclude::<FREES>(index)? {
                return which.write(index as i32).and_then(|()| status.report(outcome));
            }
        }
        status.report_empty()
    }

    fn conclude_some<const FREES: bool>(
        self,
        count: Pointer<i32>,
        indices: Pointer<i32>,
        statuses: Statuses,
    ) -> Result<()> {
        count.write(abi::UNDEFINED)?;
        if self.active().next().is_none() {
            return Ok(());
        }
        let (mut done, mut has_failed) = (0, false);
        for index in 0..self.length {
            if let Some(status) = self.conclude::<FREES>(index)? {
                indices.at(done).write(index as i32)?;
                statuses.at(done).store(status);
                (done, has_failed) = (done + 1, has_failed || status.error != 0);
            }
        }
        count.write(done as i32)?;
        if has_failed { Err(Error::new(abi::ERR_IN_STATUS)) } else { Ok(()) }
    }
}

#[inline(always)]
pub fn waitall(count: i32, handles: Pointer<Handle>, statuses: Statuses) -> Result<()> {
    if batch::complete_all(handles, length(count)?, statuses) { Ok(()) } else { wait_for_all(count, handles, statuses) }
}

#[inline(never)]
fn wait_for_all(count: i32, handles: Pointer<Handle>, statuses: Statuses) -> Result<()> {
    let requests = Requests::new(count, handles)?;
    requests.wait(Requests::are_all_complete);
    requests.conclude_all::<true>(statuses)
}

pub fn testall<const FREES: bool>(
    count: i32,
    handles: Pointer<Handle>,
    flag: Pointer<i32>,
    statuses: Statuses,
) -> Result<()> {
    let requests = Requests::new(count, handles)?;
    let is_done = requests.test(Requests::are_all_complete);
    flag.write(i32::from(is_done))?;
    if is_done { requests.conclude_all::<FREES>(statuses) } else { Ok(()) }
}

pub fn waitany(count: i32, handles: Pointer<Handle>, which: Pointer<i32>, status: Statuses) -> Result<()> {
    let requests = Requests::new(count, handles)?;
    requests.wait(Requests::is_any_complete);
    requests.conclude_any::<true>(which, status)
}

pub fn testany<const FREES: bool>(
    count: i32,
    handles: Pointer<Handle>,
    which: Pointer<i32>,
    flag: Pointer<i32>,
    status: Statuses,
) -> Result<()> {
    let requests = Requests::new(count, handles)?;
    let is_done = requests.test(Requests::is_any_complete);
    flag.write(i32::from(is_done))?;
    if is_done { requests.conclude_any::<FREES>(which, status) } else { which.write(abi::UNDEFINED) }
}

pub fn waitsome(
    count: i32,
    handles: Pointer<Handle>,
    done: Pointer<i32>,
    indices: Pointer<i32>,
    statuses: Statuses,
) -> Result<()> {
    let requests = Requests::new(count, handles)?;
    // Polled even if one is complete already: the call promises not to starve the others.
    batch::poll(requests.active());
    requests.wait(Requests::is_any_complete);
    requests.conclude_some::<true>(done, indices, statuses)
}

pub fn testsome<const FREES: bool>(
    count: i32,
    handles: Pointer<Handle>,
    done: Pointer<i32>,
    indices: Pointer<i32>,
    statuses: Statuses,
) -> Result<()> {
    let requests = Requests::new(count, handles)?;
    batch::poll(requests.active());
    if !requests.is_any_complete() {
        wait::polled_in_vain();
    }
    requests.conclude_some::<FREES>(done, indices, statuses)
}
