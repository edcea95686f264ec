//! A replica's calls to the world, and what can befall one.

/// One replica's connections.
pub type Link = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Api,
    Cloud,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    Unreachable,
    Refused,
    Failed,
    ReplyLost,
}
