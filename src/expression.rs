//! CEL, as users write it in kubelet settings and in the selectors of devices.

use std::cmp::Ordering;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;

pub use cel::Value;
use cel::extractors::This;
use cel::{Context, Env, ExecutionError, RuntimeOptions, extensions, functions};

use crate::units::Quantity;

/// Kubernetes' own limit for a device selector.
const LONGEST: usize = 10 * 1024;
/// These two bound the stack that an expression takes, which is still more than a thread usually has.
const DEEPEST: u16 = 24;
const MOST_OPERATORS: usize = 400;
const STACK: usize = 64 << 20;
const MOST_ITERATIONS: u64 = 10_000;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    environment.add_extension(extensions::strings).expect("the extension is added once");
    environment.add_extension(extensions::bindings).expect("the extension is added once");
    Arc::new(environment)
});

type Job = Box<dyn FnOnce() + Send>;

/// The one thread with such a stack. It outlives a job that panics. If it cannot start, every job fails.
static INTERPRETER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, queue) = mpsc::channel::<Job>();
    let serve = move || {
        for job in queue {
            panic::catch_unwind(AssertUnwindSafe(job)).ok();
        }
    };
    thread::Builder::new().name("cel".to_owned()).stack_size(STACK).spawn(serve).ok();
    jobs
});

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    #[error("has more than {LONGEST} characters or {MOST_OPERATORS} operators")]
    TooLarge,
    #[error("is not CEL: {0}")]
    Syntax(String),
    #[error("cannot be evaluated: {0}")]
    Evaluation(String),
}

#[derive(Debug)]
pub struct Expression(Arc<cel::IdedExpr>);

impl Expression {
    pub fn parse(text: &str) -> Result<Self, ExpressionError> {
        if text.len() > LONGEST || text.matches(|c| "+-*/%.[(?!=<>".contains(c)).count() > MOST_OPERATORS {
            return Err(ExpressionError::TooLarge);
        }
        let text = text.to_owned();
        with_own_stack(move || {
            ENVIRONMENT.parser().max_recursion_depth(DEEPEST).parse(&text).map(Arc::new).map(Self).map_err(|errors| {
                ExpressionError::Syntax(errors.errors.first().map(|error| error.msg.clone()).unwrap_or_default())
            })
        })
    }

    pub fn evaluate<'a>(
        &self,
        variables: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Value, ExpressionError> {
        let variables: Vec<_> = variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let expression = Arc::clone(&self.0);
        with_own_stack(move || {
            let mut context = Context::with_env(Arc::clone(&ENVIRONMENT));
            declare_functions(&mut context).map_err(|error| ExpressionError::Evaluation(error.to_string()))?;
            variables.into_iter().for_each(|(name, value)| context.add_variable_from_value(name, value));
            context.resolve(&expression).map_err(|error| ExpressionError::Evaluation(error.to_string()))
        })
    }
}

fn with_own_stack<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ExpressionError> + Send + 'static,
) -> Result<T, ExpressionError> {
    let (reply, answer) = mpsc::sync_channel(1);
    INTERPRETER.send(Box::new(move || drop(reply.send(work())))).ok();
    answer.recv().unwrap_or_else(|_| Err(ExpressionError::Evaluation("the interpreter failed".to_owned())))
}

/// Quantities and versions are numbers here, which is all that comparing them takes.
pub fn quantity(amount: Quantity) -> Value {
    Value::Float(amount.as_f64())
}

pub fn version(text: &str) -> Option<Value> {
    let numbers = text.split(['-', '+']).next()?.split('.').map(|number| number.parse::<u16>().ok());
    let [major, minor, patch] = <[u16; 3]>::try_from(numbers.collect::<Option<Vec<_>>>()?).ok()?.map(f64::from);
    Some(Value::Float((major * 65_536.0 + minor) * 65_536.0 + patch))
}

fn declare_functions(context: &mut Context<'_, '_>) -> Result<(), cel::DeclarationError> {
    let order = |left: f64, right: f64| left.partial_cmp(&right).unwrap_or(Ordering::Equal);
    let part = |version: f64, place: i32| (version / 65_536_f64.powi(place)) as i64 % 65_536;
    context.add_function("min", functions::min)?;
    context.add_function("max", functions::max)?;
    context.add_function("quantity", |text: Arc<String>| {
        text.parse().map(quantity).map_err(|error| ExecutionError::function_error("quantity", error))
    })?;
    context.add_function("semver", |text: Arc<String>| {
        version(&text).ok_or_else(|| ExecutionError::function_error("semver", "not a version"))
    })?;
    context.add_function("compareTo", move |This(left): This<f64>, right: f64| order(left, right) as i64)?;
    context.add_function("isGreaterThan", |This(left): This<f64>, right: f64| left > right)?;
    context.add_function("isLessThan", |This(left): This<f64>, right: f64| left < right)?;
    context.add_function("asInteger", |This(amount): This<f64>| amount as i64)?;
    context.add_function("major", move |This(version): This<f64>| part(version, 2))?;
    context.add_function("minor", move |This(version): This<f64>| part(version, 1))?;
    context.add_function("patch", move |This(version): This<f64>| part(version, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Result<Value, ExpressionError> {
        Expression::parse(text)?.evaluate([("n", Value::Int(4))])
    }

    #[test]
    fn kubernetes_functions_compare_quantities_and_versions() {
        for text in [
            "quantity('40Gi').compareTo(quantity('40320Mi')) > 0",
            "semver('10.0.0').isGreaterThan(semver('9.0.0')) && semver('8.9.1').minor() == 9",
            "'NVIDIA A100'.lowerAscii().matches('^.*a100.*$')",
            "cel.bind(m, n * 2, min(m, 7) == 7)",
        ] {
            assert_eq!(value(text), Ok(Value::Bool(true)), "{text}");
        }
    }

    #[test]
    fn what_would_exhaust_the_stack_is_refused_and_the_rest_runs() {
        assert!(value(&format!("{}1{}", "(".repeat(150), ")".repeat(150))).is_err());
        assert!(value(&format!("1{}", "+1".repeat(4_000))).is_err());
        assert!(value(&format!("true{}", "==true".repeat(1_500))).is_err());
        assert_eq!(value(&format!("1{}", "+1".repeat(20))), Ok(Value::Int(21)));
        assert!(matches!(value(&format!("1{}", "+1".repeat(MOST_OPERATORS))), Ok(_) | Err(ExpressionError::Syntax(_))));
        assert!(matches!(value("n +"), Err(ExpressionError::Syntax(_))));
        assert!(matches!(value("n / 0"), Err(ExpressionError::Evaluation(_))));
    }

    #[test]
    fn one_thread_does_all_the_work_and_outlives_a_panic() {
        let worker = || with_own_stack(|| Ok(thread::current().id())).unwrap();
        let first = worker();
        assert!(with_own_stack::<()>(|| panic!("a fault in the interpreter")).is_err());
        assert_eq!(worker(), first);
        assert_ne!(first, thread::current().id());
    }
}
