//! Starting, cancelling and freeing requests.

use crate::abi::{self, Handle};
use crate::argument::{Pointer, length};
use crate::error::{Error, Result, require};
use crate::gate::thread::Thread;
use crate::messaging::orphans;
use crate::seqnum::freeing;
use crate::virtual_id::request::Work;
use crate::virtual_id::{Kind, Request};

pub fn free(place: Pointer<Handle>) -> Result<()> {
    let request = Request::find(place.read()?)?.take_back()?;
    place.write(Request::null())?;
    let released = match &request.work {
        Work::Own(operation) => operation.release(),
        Work::Persistent(persistent) => {
            persistent.active.take().into_iter().for_each(orphans::adopt);
            persistent.private.iter().cloned().for_each(freeing::begin);
            return Ok(());
        }
        _ => Ok(()),
    };
    orphans::adopt(request);
    released
}

pub fn cancel(place: Pointer<Handle>) -> Result<()> {
    Request::find(place.read()?)?.cancel()
}

pub fn start(place: Pointer<Handle>) -> Result<()> {
    let request = Request::find(place.read()?)?;
    let Work::Persistent(persistent) = &request.work else { return Err(Error::REQUEST) };
    let started = require(request.is_inactive(), abi::ERR_REQUEST).and_then(|()| (persistent.start)());
    persistent.active.replace(Some(started.inspect_err(|_| Thread::current().blamed.set(Some(request.comm)))?));
    Ok(())
}

pub fn startall(count: i32, handles: Pointer<Handle>) -> Result<()> {
    (0..length(count)?).try_for_each(|index| start(handles.at(index)))
}
