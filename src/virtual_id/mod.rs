//! The program's handles, and the descriptors from which their objects are made again.
//!
//! Invariant: the program never sees an engine handle, and no engine handle is kept anywhere but in a descriptor.

pub mod attribute;
mod attribute_value;
pub mod callback;
pub mod comm;
pub mod datatype;
pub mod errhandler;
pub mod file;
pub mod file_location;
pub mod fortran;
pub mod group;
pub mod info;
pub mod keyval;
pub mod members;
pub mod message;
pub mod op;
pub mod request;
mod session;
mod status;
mod table;
pub mod topology;
pub mod window;
pub mod window_memory;

pub use comm::Comm;
pub use datatype::Datatype;
pub use errhandler::Errhandler;
pub use file::File;
pub use group::Group;
pub use info::Info;
pub use members::Members;
pub use message::Message;
pub use op::Op;
pub use request::Request;
pub use session::Session;
pub use table::{Kind, Object, Ref, Table};
pub use window::Win;

/// Does `$action` with the table of every kind of object.
macro_rules! each_table {
    ($action:ident) => {
        Comm::table().$action();
        Datatype::table().$action();
        Errhandler::table().$action();
        File::table().$action();
        Group::table().$action();
        Info::table().$action();
        Message::table().$action();
        Op::table().$action();
        Request::table().$action();
        Session::table().$action();
        Win::table().$action();
    };
}

/// Learns the program's predefined handles. Called once, before any is looked up.
pub fn load() {
    each_table!(load);
    #[cfg(feature = "mpich")]
    topology::Weights::tell_fortran();
}

/// Learns the predefined handles of a newly booted engine.
pub fn bind() {
    each_table!(bind);
}
