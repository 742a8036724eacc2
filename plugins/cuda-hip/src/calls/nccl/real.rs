//! The recorder's side of the real library, which runs in the driver's process.

use std::collections::{HashMap, VecDeque};
use std::fs;

use borsh::BorshDeserialize;
use rewarp_api::plugin::{Backend, Fatal};
use rewarp_collectives::Transport;
use rewarp_device::peers::{Arrival, Exchange, Trouble};
use rewarp_device::vendor::Remote;
use rewarp_schema::OperationId;
use rewarp_schema::device::{Collective, Pattern};

use super::{Error, Result, invalid};
use crate::context::Cx;
use crate::libraries::is_stand_in;
use crate::vendor::collectives::{DELIVERY_IMAGE, End, Order, Origin, Request};
use crate::vendor::protocol::{NativeModule, Query};
use crate::vendor::{self, Answers};

/// The starts of the names of the variables that the library reads.
const VARIABLES: [&str; 2] = ["NCCL_", "RCCL_"];

#[derive(Default)]
pub struct State {
    /// A driver's process that makes the ids of a program that has not started its device.
    id_maker: Option<Remote>,
}

fn ask<T: BorshDeserialize>(
    driver: Option<&mut Remote>,
    request: Request,
) -> std::result::Result<T, Trouble> {
    let driver = driver.ok_or_else(|| Trouble::Network("there is no GPU".into()))?;
    Answers::ask(driver, &Query::Collectives(request)).map_err(|failure| Trouble::Network(failure.message))
}

/// A call that the program has made, and that the library has not been given yet.
struct Announced {
    id: OperationId,
    group_len: usize,
    /// What to ask of the library. `None` until the call's turn in its stream has come.
    order: Option<Order>,
}

/// A communicator's transport through the real library. That must get the calls in the program's order, and those of a
/// group together.
struct Real {
    device: usize,
    /// The split that has made the communicator, if any.
    split: Option<OperationId>,
    announced: VecDeque<Announced>,
    /// The calls that have ended without the driver's word.
    ended: HashMap<OperationId, Arrival>,
}

impl Real {
    fn new(device: usize, split: Option<OperationId>) -> Self {
        Self { device, split, announced: VecDeque::new(), ended: HashMap::new() }
    }

    fn next_group(&mut self) -> Option<Vec<Order>> {
        let len = self.announced.front()?.group_len;
        let is_ready = self.announced.iter().take(len).filter(|it| it.order.is_some()).count() == len;
        if is_ready { self.announced.drain(..len).map(|it| it.order).collect() } else { None }
    }

    fn hand_over(&mut self, ids: &[OperationId], request: Request, driver: Option<&mut Remote>) {
        if let Err(trouble) = ask::<()>(driver, request) {
            self.ended.extend(ids.iter().map(|&id| (id, Err(trouble.clone()))));
        }
    }
}

impl Transport for Real {
    fn announce(&mut self, id: OperationId, exchange: &Exchange) {
        if !matches!(exchange.call.signature.pattern, Pattern::Join | Pattern::Abort) {
            self.announced.push_back(Announced { id, group_len: exchange.group_len, order: None });
        }
    }

    fn begin(&mut self, id: OperationId, call: &Collective, bytes: Vec<u8>, mut driver: Option<&mut Remote>) {
        let end = End { communicator: call.communicator, rank: call.seat.rank };
        if call.signature.pattern == Pattern::Join {
            let origin = self.split.map_or(Origin::Id(bytes), Origin::Split);
            let request = Request::Join { id, end, size: call.seat.size, device: self.device, origin };
            return self.hand_over(&[id], request, driver);
        }
        if call.signature.pattern == Pattern::Abort {
            self.ended.insert(id, Ok(Vec::new()));
            return self.hand_over(&[id], Request::Abort(end), driver);
        }
        if let Some(announced) = self.announced.iter_mut().find(|it| it.id == id) {
            announced.order = Some(Order { id, signature: call.signature, bytes });
        }
        while let Some(group) = self.next_group() {
            let ids = Vec::from_iter(group.iter().map(|it| it.id));
            self.hand_over(&ids, Request::Run { end, group }, driver.as_deref_mut());
        }
    }

    fn poll(&mut self, id: OperationId, _: &Collective, driver: Option<&mut Remote>) -> Option<Arrival> {
        self.ended.remove(&id).or_else(|| ask(driver, Request::Poll(id)).unwrap_or_else(|it| Some(Err(it))))
    }

    fn subgroup(&self, split: OperationId, _: &[u32]) -> Box<dyn Transport> {
        Box::new(Self::new(self.device, Some(split)))
    }
}

impl Cx<'_, '_> {
    /// The request that opens the library: the copy that the program has mapped, or else the system's.
    fn opening(&self) -> Request {
        let soname = self.flavour().sonames[0];
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.call.host.tid())).unwrap_or_default();
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        let mapped = paths.find(|path| path.contains(&format!("/{soname}")) && !is_stand_in(path.as_ref()));
        let mut variables = self.launcher().variables;
        variables.retain(|name, _| VARIABLES.iter().any(|start| name.starts_with(start)));
        Request::Open { file: mapped.unwrap_or(soname).into(), variables }
    }

    /// A unique id from the real library. `None` where ranks are to meet over rewarp's own sockets.
    pub(super) fn real_unique_id(&mut self) -> Result<Option<Vec<u8>>> {
        let may_have_gpu = self.state.device.is_none() && self.state.options.backend != Backend::Soft;
        if may_have_gpu && self.state.nccl.real.id_maker.is_none() {
            let started = vendor::start(self.state.dialect, vendor::environment_of(Some(self.call)));
            self.state.nccl.real.id_maker = started.ok().map(|(remote, _)| remote);
        }
        let opening = self.opening();
        let of_device = self.state.device.as_mut().and_then(|device| device.remote());
        let Some(driver) = of_device.or(self.state.nccl.real.id_maker.as_mut()) else { return Ok(None) };
        if let Err(why) = ask::<()>(Some(driver), opening) {
            let soname = self.flavour().sonames[0];
            self.call.host.warn(&format!(
                "collectives go over rewarp's sockets, since {soname} cannot be loaded ({why}); put its folder in LD_LIBRARY_PATH"
            ));
            return Ok(None);
        }
        ask::<Arrival>(Some(driver), Request::UniqueId).flatten().map(Some).map_err(Error::Trouble)
    }

    pub(super) fn real_transport(&mut self, device: usize) -> Result<Box<dyn Transport>> {
        let opening = self.opening();
        ask::<()>(self.vendor(), opening).map_err(|why| {
            invalid(format!(
                "no recorder has made the unique id, and the real library cannot run here: {why}"
            ))
        })?;
        Ok(Box::new(Real::new(device, None)))
    }

    /// On a GPU, the module with which the driver delivers what has arrived.
    pub(super) fn native_delivery(&self, device: usize) -> Result<Vec<u8>> {
        if !self.is_on_gpu() {
            return Ok(Vec::new());
        }
        let environment = self.state.environment.clone();
        let module =
            NativeModule { environment, device, image: DELIVERY_IMAGE.into(), survey: Default::default() };
        Ok(borsh::to_vec(&module).map_err(|error| Fatal(error.to_string()))?)
    }
}
