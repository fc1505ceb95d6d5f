//! `select()`, and sums that hold one.

use std::fmt;

use allocative::Allocative;
use serde_json::Value as Json;
use starlark::{
    starlark_simple_value,
    values::{
        Heap, NoSerialize, ProvidesStaticType, StarlarkPagable, StarlarkValue, Value, ValueLike,
        starlark_value,
    },
};

/// One summand of an attribute's value.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub enum Part {
    Plain(Json),
    Choice { branches: Vec<(String, Json)>, no_match_error: String },
}

/// The parts, as JSON: the interpreter wants values that it can page out.
#[derive(Debug, ProvidesStaticType, NoSerialize, StarlarkPagable, Allocative)]
pub struct Select(String);
starlark_simple_value!(Select);

impl Select {
    pub fn new(parts: &[Part]) -> Self {
        Self(serde_json::to_string(parts).expect("parts are plain data"))
    }
}

pub fn parts_of(value: Value) -> anyhow::Result<Vec<Part>> {
    match value.downcast_ref::<Select>() {
        Some(select) => Ok(serde_json::from_str(&select.0)?),
        None => Ok(vec![Part::Plain(value.to_json_value()?)]),
    }
}

fn sum(
    left: anyhow::Result<Vec<Part>>,
    right: anyhow::Result<Vec<Part>>,
    heap: Heap<'_>,
) -> starlark::Result<Value<'_>> {
    Ok(heap.alloc(Select::new(&[left?, right?].concat())))
}

impl fmt::Display for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "select({})", self.0)
    }
}

#[starlark_value(type = "select")]
impl<'v> StarlarkValue<'v> for Select {
    fn add(&self, right: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        Some(sum(serde_json::from_str(&self.0).map_err(Into::into), parts_of(right), heap))
    }

    fn radd(&self, left: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        Some(sum(parts_of(left), serde_json::from_str(&self.0).map_err(Into::into), heap))
    }
}
