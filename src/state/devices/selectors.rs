//! Evaluates the CEL selectors of classes and requests on devices.

use std::collections::HashMap;

use rustc_hash::FxHashMap;

use crate::expression::{self, Expression, ExpressionError, Value};
use crate::model::devices::{Attribute, Device};

const MOST_VERDICTS: usize = 20_000;

/// By selector: whether it picks each device that it has been asked about.
#[derive(Default)]
pub struct Verdicts(FxHashMap<String, Selector>);

type Selector = (Result<Expression, ExpressionError>, FxHashMap<Device, Verdict>);
type Verdict = Result<bool, ExpressionError>;

impl Verdicts {
    /// A selector that reads an attribute which the device lacks cannot be evaluated.
    pub fn picks(&mut self, selector: &str, device: &Device) -> Verdict {
        if !self.0.contains_key(selector) {
            self.0.insert(selector.to_owned(), (Expression::parse(selector), FxHashMap::default()));
        }
        let Some((expression, known)) = self.0.get_mut(selector) else { return Ok(false) };
        let expression = expression.as_ref().map_err(Clone::clone)?;
        if let Some(verdict) = known.get(device) {
            return verdict.clone();
        }
        let verdict = expression.evaluate([("device", variable(device))]).map(|value| value == Value::Bool(true));
        known.insert(device.clone(), verdict.clone());
        verdict
    }

    /// Real devices differ in their serial numbers, so verdicts pile up as nodes come and go.
    pub fn trim(&mut self) {
        if self.0.values().map(|(_, known)| 1 + known.len()).sum::<usize>() > MOST_VERDICTS {
            self.0.clear();
        }
    }
}

/// The attribute or capacity that the selector read in vain, if that is the `cause` for which it could not be evaluated.
pub fn lacking_name(selector: &str, cause: &str) -> Option<String> {
    let key = cause.strip_prefix("No such key: ")?;
    // Only a domain has dots, and the name is the next word.
    let rest = selector.split(key).skip(1).find(|rest| key.contains('.') && rest.get(1..2) == Some("]"));
    let name =
        rest.and_then(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').find(|word| !word.is_empty()));
    Some(name.map_or_else(|| key.to_owned(), |name| format!("{key}/{name}")))
}

fn variable(device: &Device) -> Value {
    let attributes = device.attributes.iter().map(|(name, attribute)| {
        let value = match attribute {
            Attribute::Text(text) => text.as_str().into(),
            Attribute::Number(number) => Value::Int(*number),
            Attribute::Flag(flag) => Value::Bool(*flag),
            Attribute::Version(text) => expression::version(text).into(),
        };
        (name, value)
    });
    let capacity = device.capacity.iter().map(|(name, amount)| (name, expression::quantity(*amount)));
    HashMap::from([
        ("driver", device.driver.as_str().into()),
        ("attributes", by_domain(&device.driver, attributes)),
        ("capacity", by_domain(&device.driver, capacity)),
    ])
    .into()
}

fn by_domain<'a>(driver: &'a str, entries: impl Iterator<Item = (&'a String, Value)>) -> Value {
    let mut domains = HashMap::<&str, HashMap<&str, Value>>::from([(driver, HashMap::new())]);
    for (name, value) in entries {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().insert(name, value);
    }
    domains.into()
}
