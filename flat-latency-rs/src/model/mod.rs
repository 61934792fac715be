//! The small types that every layer shares. Nothing here touches the system.

pub(crate) mod call;
pub(crate) mod cost;
pub(crate) mod cpu_list;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod kind;
pub(crate) mod mapping;
pub(crate) mod phrases;
pub(crate) mod purpose;
pub(crate) mod queued;
pub(crate) mod register;
pub(crate) mod stack;
pub(crate) mod statement;
pub(crate) mod step;
pub(crate) mod value;
pub(crate) mod warning;
