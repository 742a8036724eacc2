//! User objects: the program's own resources, which graphs keep alive.

use rewarp_api::plugin::Out;

use super::graph::Graph;
use super::streams::callback;
use crate::context::Cx;
use crate::error::{Code, Result, ensure};

/// Hands the caller's references to the graph.
const MOVE: u32 = 1;

pub struct UserObject {
    destructor: u64,
    data: u64,
    references: u64,
}

calls! { c;
    Context cudaUserObjectCreate | cuUserObjectCreate(out: Out<u64>, data: u64, destructor: u64, references: u32) => {
        ensure(destructor != 0 && references > 0, Code::InvalidValue)?;
        let handle = c.state.handle();
        c.state.graphs.objects.insert(handle, UserObject { destructor, data, references: references.into() });
        c.put(out, handle)
    };
    Context cudaUserObjectRetain | cuUserObjectRetain(object: u64, count: u32) => c.retain(object, count.into());
    Context cudaUserObjectRelease | cuUserObjectRelease(object: u64, count: u32) => c.release_object(object, count.into());
    Context cudaGraphRetainUserObject | cuGraphRetainUserObject(graph: u64, object: u64, count: u32, flags: u32) => {
        c.graph(graph)?;
        c.retain(object, if flags == MOVE { 0 } else { count.into() })?;
        *c.graph(graph)?.objects.entry(object).or_default() += u64::from(count)
    };
    Context cudaGraphReleaseUserObject | cuGraphReleaseUserObject(graph: u64, object: u64, count: u32) => {
        let held = c.graph(graph)?.objects.get_mut(&object).ok_or(Code::InvalidValue)?;
        *held = held.checked_sub(count.into()).ok_or(Code::InvalidValue)?;
        c.release_object(object, count.into())
    };
}

impl Cx<'_, '_> {
    /// Takes the references that a copy of `graph` has.
    pub fn retain_objects(&mut self, graph: &Graph) -> Result {
        graph.objects.iter().try_for_each(|(&object, &count)| self.retain(object, count))
    }

    pub fn release_objects(&mut self, graph: Graph) -> Result {
        graph.objects.into_iter().try_for_each(|(object, count)| self.release_object(object, count))
    }

    fn retain(&mut self, object: u64, count: u64) -> Result {
        if count > 0 {
            self.state.graphs.objects.get_mut(&object).ok_or(Code::InvalidValue)?.references += count;
        }
        Ok(())
    }

    /// Drops `count` references. After the last, the destructor runs behind all work so far, since a launch of a graph
    /// may still use the object.
    fn release_object(&mut self, handle: u64, count: u64) -> Result {
        if count == 0 {
            return Ok(());
        }
        let object = self.state.graphs.objects.get_mut(&handle).ok_or(Code::InvalidValue)?;
        object.references = object.references.checked_sub(count).ok_or(Code::InvalidValue)?;
        if object.references > 0 {
            return Ok(());
        }
        let job = callback(object.destructor, [object.data, 0, 0, 0])?;
        self.state.graphs.objects.remove(&handle);
        let ordinal = self.ordinal();
        let after = self.state.streams.outstanding(ordinal);
        let stream = self.state.streams.internal(ordinal);
        self.submit(stream, job, after).map(drop)
    }
}
