//! Remembers which calls of the runtime were allocations by the program, and which were launches of graphs.
//!
//! A device record does not say so. Only the plugin can tell, from the name of the function that was called.

use std::collections::HashMap;

use rewarp_analysis::DeviceLog;
use rewarp_api::plugin::{Plugin, Role};
use rewarp_schema::EventIndex;
use rewarp_schema::device::Action;

pub struct Roles(HashMap<EventIndex, Role>);

impl Roles {
    pub fn new(log: &DeviceLog, plugin: Option<&dyn Plugin>) -> Self {
        let mut roles = HashMap::new();
        for record in log.records().iter() {
            if let (Action::Called { function, .. }, Some(plugin)) = (&record.action, plugin)
                && let role @ (Role::Allocation | Role::GraphLaunch) = plugin.role(function)
            {
                roles.insert(record.event, role);
            }
        }
        Roles(roles)
    }

    pub fn is(&self, event: EventIndex, role: Role) -> bool {
        self.0.get(&event) == Some(&role)
    }
}
