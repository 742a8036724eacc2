//! The program that a session shows: a recording, a running program or a core.
//!
//! Most commands work on any of them, through [`Engine`]. Those that go backward ask here for the timeline, and get
//! one common refusal if there is none.

use std::ops::{Deref, DerefMut};

use crate::engine::Engine;
use crate::timeline::Timeline;
use crate::{Error, Result};

/// Both kinds dereference to an [`Engine`].
pub enum Program {
    Recording(Box<Timeline>),
    /// A running program or a core.
    Present(Box<dyn Engine>),
}

pub fn needs_recording() -> Error {
    Error::refused("this needs a recording; make one with `rewarp record`, and open it with `rewarp replay`")
}

impl Program {
    pub fn timeline(&self) -> Option<&Timeline> {
        match self {
            Program::Recording(timeline) => Some(timeline),
            Program::Present(_) => None,
        }
    }

    pub fn timeline_mut(&mut self) -> Result<&mut Timeline> {
        match self {
            Program::Recording(timeline) => Ok(timeline),
            Program::Present(_) => Err(needs_recording()),
        }
    }
}

impl Deref for Program {
    type Target = dyn Engine;

    fn deref(&self) -> &Self::Target {
        match self {
            Program::Recording(timeline) => &**timeline,
            Program::Present(engine) => &**engine,
        }
    }
}

impl DerefMut for Program {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Program::Recording(timeline) => &mut **timeline,
            Program::Present(engine) => &mut **engine,
        }
    }
}
