//! The descriptors of cuDNN's graph API, and the calls that set and read their attributes.
//!
//! A program builds a graph of operations from these, and asks for an *engine* to run it. Here each graph has one
//! engine, with nothing to tune.

use std::sync::Arc;

use attribute::*;
use rewarp_api::plugin::Plain;

use super::{graph, run};
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure, unsupported};
use crate::object::{Field, Object};
use crate::parameters::*;
use crate::record::{to_bytes, to_words};

/// The keys for a descriptor's type, and for the list that `given` reads. Both serve to rebuild it for the real
/// library.
pub const KIND: &str = "kind";
const GIVEN: &str = "given";

/// How an attribute's values are passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Integer(usize),
    Float,
    Descriptor,
    /// A cuDNN handle, whose value is not kept.
    Handle,
}

impl Form {
    /// One value, as the library takes or gives it.
    pub fn encode(self, word: u64) -> Vec<u8> {
        match self {
            Form::Integer(bytes) => to_bytes(&[word])[..bytes].to_vec(),
            Form::Float => (f64::from_bits(word) as f32).to_bytes(),
            Form::Descriptor | Form::Handle => word.to_bytes(),
        }
    }
}

enumerations! {
    AttributeType: Form {
        CUDNN_TYPE_HANDLE = 0 => Form::Handle,
        CUDNN_TYPE_DATA_TYPE = 1 => Form::Integer(4),
        CUDNN_TYPE_BOOLEAN = 2 => Form::Integer(1),
        CUDNN_TYPE_INT64 = 3 => Form::Integer(8),
        CUDNN_TYPE_FLOAT = 4 => Form::Float,
        CUDNN_TYPE_DOUBLE = 5 => Form::Integer(8),
        CUDNN_TYPE_VOID_PTR = 6 => Form::Integer(8),
        CUDNN_TYPE_CONVOLUTION_MODE = 7 => Form::Integer(4),
        CUDNN_TYPE_HEUR_MODE = 8 => Form::Integer(4),
        CUDNN_TYPE_NAN_PROPOGATION = 10 => Form::Integer(4),
        CUDNN_TYPE_NUMERICAL_NOTE = 11 => Form::Integer(4),
        CUDNN_TYPE_POINTWISE_MODE = 14 => Form::Integer(4),
        CUDNN_TYPE_BACKEND_DESCRIPTOR = 15 => Form::Descriptor,
        CUDNN_TYPE_BEHAVIOR_NOTE = 19 => Form::Integer(4),
        CUDNN_TYPE_TENSOR_REORDERING_MODE = 20 => Form::Integer(4),
        CUDNN_TYPE_INT32 = 23 => Form::Integer(4),
    }
    DescriptorType: () {
        CUDNN_BACKEND_POINTWISE_DESCRIPTOR = 0 => (),
        CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR = 1 => (),
        CUDNN_BACKEND_ENGINE_DESCRIPTOR = 2 => (),
        CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3 => (),
        CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4 => (),
        CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5 => (),
        CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR = 7 => (),
        CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR = 8 => (),
        CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 10 => (),
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR = 11 => (),
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR = 12 => (),
        CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR = 13 => (),
        CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15 => (),
        CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16 => (),
        CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17 => (),
    }
}

attributes! {
    attribute "CUDNN_ATTR_" {
        POINTWISE_MODE = 0,
        POINTWISE_MATH_PREC = 1,
        POINTWISE_NAN_PROPAGATION = 2,
        POINTWISE_RELU_LOWER_CLIP = 3,
        POINTWISE_RELU_UPPER_CLIP = 4,
        POINTWISE_RELU_LOWER_CLIP_SLOPE = 5,
        POINTWISE_ELU_ALPHA = 6,
        POINTWISE_SWISH_BETA = 8,
        CONVOLUTION_COMP_TYPE = 100,
        CONVOLUTION_CONV_MODE = 101,
        CONVOLUTION_DILATIONS = 102,
        CONVOLUTION_FILTER_STRIDES = 103,
        CONVOLUTION_POST_PADDINGS = 104,
        CONVOLUTION_PRE_PADDINGS = 105,
        CONVOLUTION_SPATIAL_DIMS = 106,
        ENGINEHEUR_MODE = 200,
        ENGINEHEUR_OPERATION_GRAPH = 201,
        ENGINEHEUR_RESULTS = 202,
        ENGINEHEUR_SM_COUNT_TARGET = 203,
        ENGINECFG_ENGINE = 300,
        ENGINECFG_KNOB_CHOICES = 302,
        ENGINECFG_WORKSPACE_SIZE = 303,
        ENGINECFG_SHARED_MEMORY_USED = 304,
        EXECUTION_PLAN_HANDLE = 400,
        EXECUTION_PLAN_ENGINE_CONFIG = 401,
        EXECUTION_PLAN_WORKSPACE_SIZE = 402,
        OPERATION_CONVOLUTION_FORWARD_ALPHA = 700,
        OPERATION_CONVOLUTION_FORWARD_BETA = 701,
        OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702,
        OPERATION_CONVOLUTION_FORWARD_W = 703,
        OPERATION_CONVOLUTION_FORWARD_X = 704,
        OPERATION_CONVOLUTION_FORWARD_Y = 705,
        OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706,
        OPERATION_CONVOLUTION_BWD_DATA_BETA = 707,
        OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708,
        OPERATION_CONVOLUTION_BWD_DATA_W = 709,
        OPERATION_CONVOLUTION_BWD_DATA_DX = 710,
        OPERATION_CONVOLUTION_BWD_DATA_DY = 711,
        OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712,
        OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713,
        OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714,
        OPERATION_CONVOLUTION_BWD_FILTER_DW = 715,
        OPERATION_CONVOLUTION_BWD_FILTER_X = 716,
        OPERATION_CONVOLUTION_BWD_FILTER_DY = 717,
        OPERATION_POINTWISE_PW_DESCRIPTOR = 750,
        OPERATION_POINTWISE_XDESC = 751,
        OPERATION_POINTWISE_BDESC = 752,
        OPERATION_POINTWISE_YDESC = 753,
        OPERATION_POINTWISE_ALPHA1 = 754,
        OPERATION_POINTWISE_ALPHA2 = 755,
        OPERATIONGRAPH_HANDLE = 800,
        OPERATIONGRAPH_OPS = 801,
        OPERATIONGRAPH_ENGINE_GLOBAL_COUNT = 802,
        TENSOR_BYTE_ALIGNMENT = 900,
        TENSOR_DATA_TYPE = 901,
        TENSOR_DIMENSIONS = 902,
        TENSOR_STRIDES = 903,
        TENSOR_UNIQUE_ID = 906,
        TENSOR_IS_VIRTUAL = 907,
        VARIANT_PACK_UNIQUE_IDS = 1000,
        VARIANT_PACK_DATA_POINTERS = 1001,
        VARIANT_PACK_WORKSPACE = 1003,
        ENGINE_OPERATION_GRAPH = 1300,
        ENGINE_GLOBAL_INDEX = 1301,
        ENGINE_KNOB_INFO = 1302,
        ENGINE_NUMERICAL_NOTE = 1303,
        ENGINE_BEHAVIOR_NOTE = 1305,
    }
}

calls! { cx;
    "cudnnBackendCreateDescriptor"(kind: Int32, out: Host) => {
        DescriptorType::of(kind as u64)?;
        cx.create(out, Object::of(&[(KIND, kind)]))
    };
    #[Query] "cudnnBackendFinalize"(descriptor: Desc) => {
        if descriptor.has(OPERATIONGRAPH_OPS) {
            ensure(graph::of(&descriptor, None)?.is_valid())?;
        }
        ensure(descriptor.word_or(ENGINE_GLOBAL_INDEX, 0) == 0)
    };
    "cudnnBackendSetAttribute"(descriptor: Desc, name: Int32, value_type: Int32, count: LongSize, values: Host) => {
        let key = key(name)?;
        if let Some(field) = cx.read_field(AttributeType::of(value_type as u64)?, count, values)? {
            cx.edit(&descriptor).0.insert(key.into(), field);
        }
        let mut given = given(&descriptor).to_vec();
        given.retain(|&[other, _]| other != name as u64);
        given.push([name as u64, value_type as u64]);
        cx.edit(&descriptor).set_words(GIVEN, given.concat());
    };
    #[Query] "cudnnBackendGetAttribute"(descriptor: Desc, name: Int32, form: AttributeType, room: LongSize, count: Host, values: Host) => {
        let len = cx.write_field(form, &answer(&descriptor, key(name)?)?, if values.word == 0 { 0 } else { room }, values)?;
        cx.put_optional(count, len as u64)
    };
    "cudnnBackendExecute"(handle: Handle, plan: Desc, pack: Desc) => {
        let operations = plan.object(EXECUTION_PLAN_ENGINE_CONFIG)?.object(ENGINECFG_ENGINE)?.object(ENGINE_OPERATION_GRAPH)?;
        let graph = graph::of(operations, Some(&pack))?;
        cx.show(plan.slot, || graph::describe(&graph));
        cx.show(pack.slot, String::new);
        run(graph)
    };
}

/// The attributes that the program has set, in order: the number of each, and that of its type.
pub fn given(descriptor: &Object) -> &[[u64; 2]] {
    descriptor.words(GIVEN).unwrap_or_default().as_chunks().0
}

pub fn key(number: i64) -> Result<&'static str> {
    ALL.find(number)
        .map_or_else(|| unsupported(format!("with the attribute {number}")), |attribute| Ok(attribute.name))
}

fn answer(descriptor: &Object, key: &str) -> Result<Field> {
    if let Some(field) = descriptor.0.get(key) {
        return Ok(field.clone());
    }
    Ok(match key {
        ENGINEHEUR_RESULTS => {
            let mut engine = Object::default();
            engine.set_objects(
                ENGINE_OPERATION_GRAPH,
                descriptor.objects(ENGINEHEUR_OPERATION_GRAPH)?.to_vec(),
            );
            let mut configuration = Object::default();
            configuration.set_objects(ENGINECFG_ENGINE, vec![Arc::new(engine)]);
            Field::Objects(vec![Arc::new(configuration)])
        }
        OPERATIONGRAPH_ENGINE_GLOBAL_COUNT => Field::Words(vec![1]),
        ENGINE_GLOBAL_INDEX
        | ENGINECFG_WORKSPACE_SIZE
        | ENGINECFG_SHARED_MEMORY_USED
        | EXECUTION_PLAN_WORKSPACE_SIZE => Field::Words(vec![0]),
        _ => Field::Words(Vec::new()),
    })
}

impl Cx<'_> {
    fn read_field(&mut self, form: Form, count: usize, values: Slot) -> Result<Option<Field>> {
        Ok(Some(match form {
            Form::Handle => return Ok(None),
            Form::Integer(bytes) => Field::Words(
                self.read(values, count.saturating_mul(bytes))?.chunks(bytes).flat_map(to_words).collect(),
            ),
            Form::Float => Field::Words(
                self.array::<f32>(values, count)?.into_iter().map(|it| f64::from(it).to_bits()).collect(),
            ),
            Form::Descriptor => {
                let handles: Vec<u64> = self.array(values, count)?;
                let libraries = &self.program()?.libraries;
                Field::Objects(
                    handles.into_iter().map(|handle| libraries.get(handle)).collect::<Result<_>>()?,
                )
            }
        }))
    }

    /// Gives the program up to `room` of a field's values, and returns how many it has. Objects are copied into the
    /// descriptors that the program has made for them.
    fn write_field(&mut self, form: Form, field: &Field, room: usize, values: Slot) -> Result<usize> {
        match field {
            Field::Objects(objects) => {
                for (handle, object) in
                    self.array::<u64>(values, room.min(objects.len()))?.into_iter().zip(objects)
                {
                    self.program()?.libraries.insert(handle, Object::clone(object));
                }
                Ok(objects.len())
            }
            Field::Words(words) => {
                let bytes: Vec<u8> = words.iter().take(room).flat_map(|&word| form.encode(word)).collect();
                self.write(values, &bytes)?;
                Ok(words.len())
            }
        }
    }
}
