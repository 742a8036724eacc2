//! cuDNN's graph API. The program's graph is built again, and the library's heuristics choose its engine.

use super::gpu::{Gpu, address};
use super::{Failed, Result};
use crate::dnn::backend::attribute::*;
use crate::dnn::backend::{AttributeType, Form, KIND, given, key};
use crate::error::INVALID;
use crate::object::{Field, Object};

constants! {
    CUDNN_TYPE_HANDLE = 0,
    CUDNN_TYPE_INT64 = 3,
    CUDNN_TYPE_VOID_PTR = 6,
    CUDNN_TYPE_HEUR_MODE = 8,
    CUDNN_TYPE_NUMERICAL_NOTE = 11,
    CUDNN_TYPE_BACKEND_DESCRIPTOR = 15,
    CUDNN_BACKEND_ENGINE_DESCRIPTOR = 2,
    CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3,
    CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4,
    CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5,
    CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16,
    CUDNN_HEUR_MODE_INSTANT = 0,
    CUDNN_HEUR_MODE_FALLBACK = 2,
    CUDNN_NUMERICAL_NOTE_TENSOR_CORE = 0,
    CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS = 1,
    CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC = 4,
    CUDNN_DATA_FLOAT = 0,
}

const DESTROY: &str = "cudnnBackendDestroyDescriptor";
const MOST_ENGINES: u64 = 32;
const MOST_NOTES: usize = 32;

fn number(attribute: &str) -> Result<u64> {
    Ok(ALL.all.iter().find(|it| it.name == attribute).ok_or(INVALID)?.number as u64)
}

fn has_single_precision(descriptor: &Object) -> bool {
    let is_in_memory = descriptor.word_or(TENSOR_IS_VIRTUAL, 0) == 0;
    let is_one = is_in_memory && descriptor.word(TENSOR_DATA_TYPE).is_ok_and(|it| it == CUDNN_DATA_FLOAT);
    is_one
        || descriptor
            .0
            .keys()
            .flat_map(|key| descriptor.objects(key))
            .flatten()
            .any(|it| has_single_precision(it))
}

struct Backend<'a, 'b> {
    gpu: &'a mut Gpu<'b>,
    handle: u64,
}

impl Backend<'_, '_> {
    fn create(&mut self, kind: u64) -> Result<u64> {
        let mut descriptor = 0_u64;
        self.gpu.call("cudnnBackendCreateDescriptor", &[kind, address(&mut descriptor)])?;
        Ok(descriptor)
    }

    /// Makes a descriptor that is destroyed when this call has been made.
    fn temporary(&mut self, kind: u64) -> Result<u64> {
        let descriptor = self.create(kind)?;
        self.gpu.destroy_later(DESTROY, descriptor);
        Ok(descriptor)
    }

    fn set(&mut self, descriptor: u64, attribute: &str, value_type: u64, values: &[u64]) -> Result {
        let form = AttributeType::of(value_type)?;
        let mut bytes: Vec<u8> = values.iter().flat_map(|&value| form.encode(value)).collect();
        let arguments =
            [descriptor, number(attribute)?, value_type, values.len() as u64, address(&mut bytes[..])];
        self.gpu.call("cudnnBackendSetAttribute", &arguments)
    }

    /// Returns how many of `values` it has filled.
    fn get<T>(
        &mut self,
        descriptor: u64,
        attribute: &str,
        value_type: u64,
        values: &mut [T],
    ) -> Result<usize> {
        let mut count = 0_usize;
        let room = values.len();
        let arguments =
            [descriptor, number(attribute)?, value_type, room as u64, address(&mut count), address(values)];
        self.gpu.call("cudnnBackendGetAttribute", &arguments)?;
        Ok(count.min(room))
    }

    fn finalize(&mut self, descriptor: u64) -> Result<u64> {
        self.gpu.call("cudnnBackendFinalize", &[descriptor]).map(|()| descriptor)
    }

    /// Makes a real descriptor from `object`. Its attributes are set in the program's order, and with the program's
    /// types.
    fn rebuild(&mut self, object: &Object) -> Result<u64> {
        let descriptor = self.temporary(object.word(KIND)?)?;
        for &[attribute, value_type] in given(object) {
            let attribute = key(attribute as i64)?;
            let values = match (AttributeType::of(value_type)?, object.0.get(attribute)) {
                (Form::Handle, _) => vec![self.handle],
                (Form::Descriptor, Some(Field::Objects(parts))) => {
                    parts.iter().map(|part| self.rebuild(part)).collect::<Result<_>>()?
                }
                (Form::Integer(_) | Form::Float, Some(Field::Words(words))) => words.clone(),
                _ => return Err(INVALID.into()),
            };
            self.set(descriptor, attribute, value_type, &values)?;
        }
        self.finalize(descriptor)
    }

    /// The engine configurations that the heuristics suggest for `graph`, the best first.
    fn configurations(&mut self, graph: u64, mode: u64) -> Result<Vec<u64>> {
        let heuristics = self.temporary(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?;
        self.set(heuristics, ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, &[graph])?;
        self.set(heuristics, ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &[mode])?;
        self.finalize(heuristics)?;
        let empty = (0..MOST_ENGINES).map(|_| self.temporary(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
        let mut configurations = empty.collect::<Result<Vec<_>>>()?;
        let count =
            self.get(heuristics, ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut configurations)?;
        configurations.truncate(count);
        Ok(configurations)
    }

    fn has_a_note(&mut self, configuration: u64, among: &[u64]) -> Result<bool> {
        let mut engine = [self.temporary(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?];
        self.get(configuration, ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut engine)?;
        let mut notes = [0_u32; MOST_NOTES];
        let count = self.get(engine[0], ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, &mut notes)?;
        Ok(notes[..count].iter().any(|&note| among.contains(&note.into())))
    }

    fn workspace(&mut self, plan: u64) -> Result<u64> {
        let mut bytes = [0_u64];
        self.get(plan, EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &mut bytes)?;
        self.gpu.workspace(bytes[0])
    }

    fn complete(&mut self, plan: u64, configuration: u64) -> Result {
        self.set(plan, EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &[self.handle])?;
        self.set(plan, EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, &[configuration])?;
        self.finalize(plan)?;
        self.workspace(plan).map(drop)
    }

    /// Makes an execution plan with the first engine that works. The program could not say what rounding it accepts, so
    /// engines that are deterministic and keep the inputs' precision are tried first.
    fn plan(&mut self, operations: &Object) -> Result<u64> {
        let graph = self.rebuild(operations)?;
        let mut unwanted =
            vec![CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC];
        if has_single_precision(operations) {
            unwanted.push(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
        }
        let mut configurations = Vec::new();
        for mode in [CUDNN_HEUR_MODE_INSTANT, CUDNN_HEUR_MODE_FALLBACK] {
            configurations.extend(self.configurations(graph, mode).unwrap_or_default());
        }
        configurations.sort_by_cached_key(|&it| self.has_a_note(it, &unwanted).unwrap_or(true));
        for configuration in configurations {
            let plan = self.create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?;
            if self.complete(plan, configuration).is_ok() {
                return Ok(plan);
            }
            self.gpu.destroy_later(DESTROY, plan);
        }
        Err(Failed("cuDNN has no engine for this graph, or no room for one".into()))
    }
}

pub fn execute(gpu: &mut Gpu<'_>, handle: u64, plan: &Object, pack: &Object) -> Result {
    let engine = plan.object(EXECUTION_PLAN_ENGINE_CONFIG)?.object(ENGINECFG_ENGINE)?;
    let operations = engine.object(ENGINE_OPERATION_GRAPH)?;
    let mut backend = Backend { gpu, handle };
    let plan = match backend.gpu.take_cached(DESTROY, operations) {
        Some(plan) => plan,
        None => backend.plan(operations)?,
    };
    backend.gpu.cache(DESTROY, Object::clone(operations), plan)?;
    let workspace = backend.workspace(plan)?;
    let pointers = backend.temporary(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?;
    backend.set(
        pointers,
        VARIANT_PACK_DATA_POINTERS,
        CUDNN_TYPE_VOID_PTR,
        pack.words(VARIANT_PACK_DATA_POINTERS)?,
    )?;
    backend.set(pointers, VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, pack.words(VARIANT_PACK_UNIQUE_IDS)?)?;
    backend.set(pointers, VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &[workspace])?;
    backend.finalize(pointers)?;
    gpu.call("cudnnBackendExecute", &[handle, plan, pointers])
}
