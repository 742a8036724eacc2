//! Gets the values of Python expressions and the elements of tensors, and applies `last` and `origin` to them.
//!
//! In a recording, the program's own interpreter evaluates the expression. In a core or a running program, only
//! variables can be read, straight from memory.

use rewarp_schema::EventIndex;

use super::Session;
use super::python::Stack;
use crate::origin::{Account, Route};
use crate::position::{AFTER_LAUNCH, Destination};
use crate::python::{Answer, Context, Request, evaluate};
use crate::target::{Location, Side, Target};
use crate::tensor::{Description, NamedTensor, Suspect, Tensor};
use crate::{Error, Result};

impl Session {
    /// Answers a request in the selected frame.
    pub fn ask_python(&mut self, request: Request) -> Result<Vec<Answer>> {
        let mut launch_memory = None;
        if self.engine.launch().is_some() && matches!(request, Request::Value(_)) {
            launch_memory = Some(self.engine.device_memory().unwrap_or_default());
        }
        self.with_python_stack(|session, stack| {
            let Ok(timeline) = session.engine.timeline_mut() else {
                return session.read_python(&stack, request);
            };
            let context = Context {
                interpreter: &stack.interpreter,
                thread_pointer: stack.thread_pointer,
                callers: stack.callers()?,
                launch_memory,
            };
            evaluate(timeline.host_in_place(), context, request)
        })
    }

    /// Answers without the interpreter, for a core or a running program. A core may have stored where its tensors
    /// lie.
    fn read_python(&self, stack: &Stack, request: Request) -> Result<Vec<Answer>> {
        let frame = stack.frame()?;
        let tensors = self.engine.saved_tensors();
        if let Request::Value(text) = request
            && let Some(named) = tensors.iter().find(|it| it.frame == frame.address && it.expression == text)
        {
            return Ok(vec![Answer { tensor: Some(named.readable()), ..Answer::default() }]);
        }
        let answers = self.with_python_reader(&stack.interpreter, |reader| {
            let mut objects = Vec::new();
            match request {
                Request::Locals => {
                    objects = reader.locals(frame)?;
                    objects.retain(|(name, _)| !name.starts_with("__"));
                }
                Request::Value(name) => objects.push((name.into(), reader.variable(frame, name)?)),
                Request::Tensors | Request::Members(_) | Request::Condition(_) => return None,
            }
            let mut answers = Vec::new();
            for (name, object) in objects {
                let tensor = tensors.iter().find(|it| it.object == object.0).map(NamedTensor::readable);
                let text = match &tensor {
                    Some(it) => format!("<{} {:?} on {}>", it.element, it.shape, it.device),
                    None => reader.value(object)?.to_string(),
                };
                answers.push(Answer { name, text, tensor, ..Answer::default() });
            }
            Some(answers)
        });
        answers.ok_or_else(|| {
            Error::refused("only variables that are bound can be read here; expressions need a recording")
        })
    }

    pub fn python_tensor(&mut self, expression: &str) -> Result<Description> {
        let answer = self.ask_python(Request::Value(expression))?.pop();
        let why = match self.engine.timeline() {
            Some(_) => "is no array or tensor, nor an element of one",
            None => "cannot be read as a tensor without a recording; give its address with --shape",
        };
        answer.and_then(|it| it.tensor).ok_or_else(|| Error::refused(format!("{expression} {why}")))
    }

    /// The position at which the device has done all the work that the host has asked for so far, which may be later
    /// than now. Returns `None` if nothing is pending, or the tensor is not on the device.
    fn after_pending_work(&self, tensor: &Description) -> Option<Destination> {
        if self.engine.launch().is_some() || !matches!(self.cpu().locate(tensor.address), Location::Device(_))
        {
            return None;
        }
        let timeline = self.engine.timeline()?;
        let last = timeline.log().last_pending(timeline.position().event())?;
        let launches = self.engine.launches();
        Some(match launches.binary_search_by_key(&last, |launch| launch.record) {
            Ok(place) => Destination::Launch(launches[place].index, AFTER_LAUNCH),
            Err(_) => Destination::BeforeEvent(EventIndex(timeline.log().records().at(last).event.0 + 1)),
        })
    }

    /// Reads a tensor through the target `side`, once the device has done its pending work.
    pub fn read_tensor(&mut self, side: Side, tensor: Description) -> Result<Tensor> {
        self.visiting(self.after_pending_work(&tensor), |session| {
            if matches!(session.cpu().locate(tensor.address), Location::Device(_)) {
                // If device memory is unavailable, this fails with the reason.
                session.engine.device_memory()?;
            }
            session.with_target(side, |target: &dyn Target| {
                Tensor::read(tensor, |at, into| target.read(at, into))
            })
        })
    }

    /// Chooses the element of `expression` that `last` or `origin` should follow, and a heading that names it.
    fn suspect(&mut self, expression: &str) -> Result<Question> {
        let description = self.python_tensor(expression)?;
        let from = self.after_pending_work(&description);
        let in_place = description.copy.as_ref().map(|_| Description { copy: None, ..description.clone() });
        let tensor = self.read_tensor(Side::Cpu, description)?;
        // The expression may have made a new tensor, which the recorded program never wrote.
        if let Some(in_place) = in_place
            && !self.read_tensor(Side::Cpu, in_place).is_ok_and(|it| it.has_same_elements(&tensor))
        {
            return Err(Error::refused(format!(
                "{expression} is not in the program's memory; name a tensor or a view"
            )));
        }
        let element =
            tensor.suspect().ok_or_else(|| Error::refused(format!("{expression} has no elements")))?;
        let indices =
            if element.indices.is_empty() { String::new() } else { format!("{:?}", element.indices) };
        Ok(Question {
            heading: format!("{expression}{indices} is {}\n", element.text),
            tensor,
            element,
            from,
        })
    }

    pub fn python_last(&mut self, expression: &str) -> Result<String> {
        let Question { heading, tensor, element, from } = self.suspect(expression)?;
        let here = self.engine.timeline_mut()?.position();
        if let Some(destination) = from {
            self.moving(|timeline, _| timeline.go(destination))?;
        }
        if let Err(error) = self.last_write(Side::Cpu, element.address, tensor.element.bytes as u64) {
            self.moving(|timeline, _| timeline.go(here.into()))?;
            return Err(error);
        }
        Ok(heading)
    }

    /// Returns a heading, and the steps that led to the value.
    pub fn python_origin(&mut self, expression: &str, route: Route) -> Result<(String, Account)> {
        let Question { heading, tensor, element, from } = self.suspect(expression)?;
        let memory = Some((element.address, tensor.element.bytes as u64));
        let steps = self
            .visiting(from, |session| session.origin(Side::Cpu, memory, tensor.element.reading(), route))?;
        Ok((heading, steps))
    }
}

/// The element of a tensor that `py last` or `py origin` is to follow.
struct Question {
    heading: String,
    tensor: Tensor,
    element: Suspect,
    /// Where to ask from, if not here.
    from: Option<Destination>,
}
