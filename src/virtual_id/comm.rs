//! Communicators, each with a gid that its members share and a clock of its own.

use super::attribute::{Decorated, Decorations, Value, engine_name};
use super::errhandler::HandlesErrors;
use super::message::Arrival;
use super::table::kind;
use super::topology::Topology;
use super::{Datatype, Errhandler, Info, Kind, Members, Object, Op, Ref};
use crate::abi::{self, Real, Word};
use crate::error::Result;
use crate::gate::thread::LEDGER;
use crate::gate::{self, Gated};
use crate::job::JOB;
use crate::libmpi::real;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, CString};
use std::rc::Rc;
use std::sync::Arc;
use stillpoint_protocol::{Clock, Gid, WorldRank};

pub struct Comm {
    /// Empty only until `MPI_Comm_idup` completes.
    clock: OnceCell<Arc<Clock>>,
    pub rank: i32,
    pub shape: Shape,
    /// Messages that a checkpoint took out of the engine, oldest first.
    pub drained: RefCell<VecDeque<Rc<Arrival>>>,
    pub is_freed: Cell<bool>,
    /// The program's assertions. The engine never hears of them: a drain needs wildcards and ordering.
    pub hints: Info,
    /// The memory attached for buffered sends: its address and size.
    pub buffer: Cell<Option<(Word, i64)>>,
    errhandler: RefCell<Ref<Errhandler>>,
    decorations: Decorations,
}

/// What a duplicate has in common with its original.
#[derive(Clone)]
pub struct Shape {
    pub local: Members,
    pub remote: Option<Members>,
    pub topology: Option<Rc<Topology>>,
    /// Whether the program was told that the members can share memory.
    pub on_one_host: bool,
}

impl Shape {
    pub fn plain(local: Members) -> Self {
        Self { local, remote: None, topology: None, on_one_host: false }
    }

    pub fn of(engine: Real) -> Result<Self> {
        let (mut is_inter, local) = (0i32, Members::local(engine)?);
        real::Comm_test_inter(engine, &mut is_inter)?;
        Ok(match is_inter {
            0 => Self { topology: Topology::of(engine)?.map(Rc::new), ..Self::plain(local) },
            _ => Self { remote: Some(Members::remote(engine)?), ..Self::plain(local) },
        })
    }

    /// Of both groups.
    pub fn size(&self) -> u32 {
        (self.local.len() + self.remote.as_ref().map_or(0, Members::len)) as u32
    }

    /// The ranks that sends and receives name.
    #[inline(always)]
    pub fn peers(&self) -> &Members {
        self.remote.as_ref().unwrap_or(&self.local)
    }
}

static CONTROL: Gated<OnceCell<Ref<Comm>>> = Gated(OnceCell::new());
/// The attributes that MPI gives the world, copied out of the engine.
pub static ENVIRONMENT: Gated<RefCell<BTreeMap<i32, Option<Value>>>> = Gated(RefCell::new(BTreeMap::new()));

impl Kind for Comm {
    kind!(Comm, 1, ERR_COMM, comm);

    fn dispose(&self, engine: Real) {
        if self.is_in_engine() {
            Arrival::discard_all(self.drained.take(), engine);
            free_in_engine(engine);
        }
    }
}

impl HandlesErrors for Comm {
    fn errhandler(&self) -> &RefCell<Ref<Errhandler>> {
        &self.errhandler
    }
}

impl Decorated for Comm {
    const NULL_NAME: &CStr = c"MPI_COMM_NULL";

    fn decorations(&self) -> &Decorations {
        &self.decorations
    }

    fn predefined_attribute(_comm: &Object<Self>, keyval: i32) -> Option<Option<Value>> {
        // Only on demand: to tell a singleton its universe, MPICH starts a launcher.
        let is_the_engines = [abi::TAG_UB, abi::HOST, abi::IO, abi::UNIVERSE_SIZE, abi::APPNUM].contains(&keyval);
        if is_the_engines && !ENVIRONMENT.borrow().contains_key(&keyval) {
            let (mut value, mut found) = (None::<&i32>, 0i32);
            real::Comm_get_attr(Self::world(), keyval, &mut value, &mut found).ok()?;
            ENVIRONMENT.borrow_mut().insert(keyval, value.filter(|_| found != 0).copied().map(Value::int));
        }
        ENVIRONMENT.borrow().get(&keyval).cloned()
    }

    fn renamed(&self, name: &CStr) {
        self.clock().inspect(|clock| clock.set_name(&name.to_string_lossy()));
    }

    fn default_name(comm: &Object<Self>) -> Result<CString> {
        match comm.position() {
            Some(_) => engine_name(|name, length| real::Comm_get_name(comm, name, length)),
            None => Ok(CString::default()),
        }
    }
}

impl Comm {
    #[inline(always)]
    pub fn world() -> &'static Object<Self> {
        Self::predefined(abi::comm::COMM_WORLD)
    }

    /// A copy of the world for our own messages. They are counted and drained like the program's.
    pub fn control() -> &'static Object<Self> {
        CONTROL.get().expect("MPI is initialised").object()
    }

    pub fn new(shape: Shape, errhandler: Ref<Errhandler>) -> Self {
        Self {
            clock: OnceCell::new(),
            rank: shape.local.own_rank().unwrap_or(abi::UNDEFINED),
            shape,
            drained: RefCell::default(),
            is_freed: Cell::new(false),
            hints: Info::default(),
            buffer: Cell::new(None),
            errhandler: RefCell::new(errhandler),
            decorations: Decorations::default(),
        }
    }

    /// Gives it its clock. A new communicator's members all do so within the collective that made it.
    pub fn register(&self, gid: Gid) -> &Clock {
        self.clock.get_or_init(|| LEDGER.register(gid, self.shape.size()))
    }

    #[inline(always)]
    pub fn clock(&self) -> Option<&Clock> {
        self.clock.get().map(|clock| &**clock)
    }

    /// False while `MPI_Comm_idup` is making it, and after `keep_only_clock`.
    pub fn is_in_engine(&self) -> bool {
        self.clock().is_some_and(|clock| !clock.is_dormant())
    }

    pub fn gid(&self) -> Gid {
        self.clock().map_or(Gid(u64::MAX), Clock::gid)
    }

    /// Makes the descriptors that exist from `MPI_Init` on. Their gids need no broadcast.
    pub fn create_predefined() -> Result<()> {
        let (rank, size) = (JOB.rank.get(), JOB.size.get());
        let everyone = Members::consecutive(WorldRank(0), size);
        let describe = |made_before, leader, members, name| {
            let comm = Self::new(Shape::plain(members), Errhandler::fatal());
            comm.register(Gid::new(made_before, size, leader)).set_name(name);
            comm
        };
        Self::table().predefine(abi::comm::COMM_WORLD, describe(0, WorldRank(0), everyone.clone(), "MPI_COMM_WORLD"));
        Self::table()
            .predefine(abi::comm::COMM_SELF, describe(1, rank, Members::consecutive(rank, 1), "MPI_COMM_SELF"));
        let control = Ref::new(duplicate(JOB.service.get())?, describe(2, WorldRank(0), everyone, "Stillpoint's own"));
        CONTROL.get_or_init(|| control);
        ENVIRONMENT.borrow_mut().insert(abi::WTIME_IS_GLOBAL, Some(Value::int(0)));
        ENVIRONMENT.borrow_mut().entry(abi::LASTUSEDCODE).or_insert(Some(Value::int(abi::ERR_LASTCODE)));
        Ok(())
    }

    /// Takes on a communicator that the engine has just made, and agrees on its gid with the other members.
    /// If that fails, the communicator is freed and nothing is registered.
    pub fn adopt(engine: Real, shape: Shape, errhandler: Ref<Errhandler>) -> Result<Ref<Self>> {
        let mut gid = proposed_gid(&shape);
        let is_inter = shape.remote.is_some();
        let agreed = gate::unlocked(|| {
            return_errors(engine)?;
            if !is_inter {
                return real::Bcast(&mut gid, 1, Datatype::int64(), 0, engine);
            }
            // Each group gets the other's minimum, so the second round brings both the smaller of the two.
            (0..2).try_for_each(|_| {
                let (own, minimum) = ([gid], Op::predefined(abi::op::MIN));
                real::Allreduce(&own[..], &mut gid, 1, Datatype::int64(), minimum, engine)?;
                gid = gid.min(own[0]);
                Ok(())
            })
        });
        agreed.inspect_err(|_| free_in_engine(engine))?;
        let comm = Ref::new(engine, Self::new(shape, errhandler));
        comm.register(Gid(gid as u64));
        Ok(comm)
    }

    /// Gives up the clock, within the collective that frees the communicator. The descriptor lives on while in use.
    pub fn retire(&self) {
        self.is_freed.set(true);
        self.clock().inspect(|clock| LEDGER.release(clock));
    }
}

impl Object<Comm> {
    /// For the communicator of a persistent collective that this rank has freed.
    pub fn keep_only_clock(&self) {
        free_in_engine(self.engine.take());
        self.clock().inspect(|clock| clock.make_dormant());
    }
}

/// A new gid from a group's leader, and from the others a number that loses to any.
pub fn proposed_gid(shape: &Shape) -> i64 {
    if shape.local.get(0) == Some(JOB.rank.get()) { JOB.new_gid().0 as i64 } else { i64::MAX }
}

pub fn duplicate(engine: Real) -> Result<Real> {
    let mut new = Real::default();
    real::Comm_dup(engine, &mut new).map(|()| new)
}

pub fn return_errors(engine: Real) -> Result<()> {
    real::Comm_set_errhandler(engine, Errhandler::predefined(abi::errhandler::ERRORS_RETURN))
}

pub fn free_in_engine(mut engine: Real) {
    let _nothing_to_do = real::Comm_free(&mut engine);
}
