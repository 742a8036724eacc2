//! The launch that ends an exchange. It reads what was sent, and copies what has arrived to the program's buffer.
//!
//! It has no real code, only one step. Making it a launch lets `check`, `last` and `origin` treat a collective's
//! reads and writes like those of a kernel.

use std::sync::Arc;

use rewarp_api::isa::{Isa, IsaError, Launch, Module, Variable};
use rewarp_cuda_libraries::{Routine, Scrutiny, Work, one_step};
use rewarp_device::peers::Delivery;
use rewarp_routines::Buffer;
use rewarp_schema::device::Reduction;
use rewarp_schema::{CodeAddr, DeviceAddr};

use crate::reduce::format_of;

/// How many of the first words of a [`Delivery`] are pointers.
const POINTERS: usize = 3;

/// The instruction set of these launches. A module's code is just the name of the function that the program called.
pub struct Deliveries;

impl Isa for Deliveries {
    fn name(&self) -> &'static str {
        Delivery::ISA
    }

    fn triple(&self) -> &'static str {
        "aarch64-unknown-unknown"
    }

    fn load(
        &self,
        code: &[u8],
        base: CodeAddr,
        _: &mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>,
    ) -> Result<Arc<dyn Module>, IsaError> {
        Ok(one_step(&String::from_utf8_lossy(code), POINTERS, base, Box::new(Self)))
    }
}

impl Routine for Deliveries {
    fn work(&self, launch: &Launch) -> Option<Work> {
        let Delivery { send, receive, inbox, seat, signature } = Delivery::of(launch)?;
        let element = format_of(signature.datatype).real();
        let sent = Buffer::new("sendbuff", send.0, element).array(signature.sent(seat) as usize);
        let received = Buffer::new("recvbuff", receive.0, element).array(signature.received(seat) as usize);
        Some(Box::new(move |memory| {
            memory.touch(&sent, false)?;
            memory.touch(&received, true)?;
            if inbox.0 == 0 {
                Ok(())
            } else {
                memory.copy_unseen(inbox, receive, signature.received_bytes(seat))
            }
        }))
    }

    fn arguments(&self, launch: &Launch) -> Option<String> {
        let Delivery { send, receive, seat, signature, .. } = Delivery::of(launch)?;
        let mut arguments = Vec::new();
        if signature.sent(seat) > 0 {
            arguments.push(format!("sendbuff={send}"));
        }
        if signature.received(seat) > 0 {
            arguments.push(format!("recvbuff={receive}"));
        }
        arguments.push(format!("{signature}, comm=rank {} of {}", seat.rank, seat.size));
        Some(arguments.join(", "))
    }

    /// Only a reduction needs written inputs, since bytes that are only moved may be padding. A NaN that arrives was
    /// made elsewhere, so the launch is not blamed for it.
    fn scrutiny(&self, launch: &Launch) -> Scrutiny {
        let reduces = Delivery::of(launch).is_some_and(|it| it.signature.reduction != Reduction::None);
        Scrutiny { needs_written_inputs: reduces, makes_results: false }
    }
}
