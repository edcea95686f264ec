//! A running double, and its control API.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, http_get, repository, run, text, tool};

/// The name of the EKS cluster and of its queue.
pub const CLUSTER: &str = "test";

/// When it is dropped it is killed, and the test fails if a call broke the IAM policy or a node could not join.
pub struct Double {
    child: Child,
    /// The line that it printed when it was ready.
    greeting: Value,
}

impl Double {
    /// It has Karpenter 1.0's IAM policy, unless the option `--policy` or else `DOUBLE_POLICY` names another.
    pub fn start(cluster: &Cluster, options: &[&str]) -> Self {
        let mut command = tool("moto-python");
        command.env("DOUBLE_POLICY", env::var("DOUBLE_POLICY").unwrap_or_else(|_| "oldest".to_owned()));
        command.arg(repository("tests/aws_double/main.py")).args(["--cluster", CLUSTER]).args(options);
        command.arg("--kubeconfig").arg(cluster.path("kubeconfig")).env("TMPDIR", cluster.path(""));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("the double starts");
        let output = child.stdout.take().unwrap();
        let mut double = Self { child, greeting: Value::Null };
        let mut line = String::new();
        BufReader::new(output).read_line(&mut line).unwrap();
        double.greeting = serde_json::from_str(&line).expect("the double prints its endpoint");
        double
    }

    /// A field of its ready line; empty if it has none.
    pub fn told(&self, key: &str) -> &str {
        text(&self.greeting[key])
    }

    fn url(&self, route: &str) -> String {
        format!("{}/_double/{route}", self.told("control"))
    }

    /// What keeps an SDK in an otherwise empty environment from talking to anything else.
    pub fn environment(&self) -> Vec<(&'static str, &str)> {
        let mut variables = vec![
            ("AWS_ENDPOINT_URL", self.told("endpoint")),
            ("AWS_ENDPOINT_URL_STS", self.told("endpoint")),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        if self.told("roleArn").is_empty() {
            variables.extend([("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")]);
        }
        variables.extend(self.greeting["caFile"].as_str().map(|file| ("SSL_CERT_FILE", file)));
        variables
    }

    #[track_caller]
    pub fn post(&self, route: &str, body: Value) -> Value {
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE));
        let request = config.build().new_agent().post(self.url(route));
        let mut reply = request.send(body.to_string()).expect("the double accepts the request");
        serde_json::from_str(&reply.body_mut().read_to_string().unwrap()).unwrap()
    }

    /// Replaces the settings that are named.
    #[track_caller]
    pub fn faults(&self, settings: Value) {
        self.post("faults", settings);
    }

    pub fn enqueue(&self, body: Value) {
        self.post("message", json!({ "body": body }));
    }

    pub fn state(&self) -> Value {
        let (_, body) = http_get(&self.url("state")).expect("the double answers");
        serde_json::from_str(&body).unwrap()
    }

    /// One of the lists in the state.
    pub fn list(&self, key: &str) -> Vec<Value> {
        serde_json::from_value(self.state()[key].take()).unwrap()
    }

    /// Every instance ever launched, in order.
    pub fn instances(&self) -> Vec<Value> {
        self.list("instances")
    }

    /// The instance as it is now.
    pub fn latest(&self, instance: &Value) -> Value {
        self.instances().into_iter().find(|known| known["id"] == instance["id"]).unwrap()
    }

    pub fn runs(&self, instance: &Value) -> bool {
        self.latest(instance)["state"] == "running"
    }

    pub fn calls(&self, action: &str) -> u64 {
        self.state()["calls"][action].as_u64().unwrap_or(0)
    }
}

impl Drop for Double {
    fn drop(&mut self) {
        let page = http_get(&self.url("state"));
        let _ = self.child.kill();
        let _ = self.child.wait();
        let state: Value = page.and_then(|(_, body)| serde_json::from_str(&body).ok()).unwrap_or_default();
        for complaints in ["policyViolations", "kubeletErrors", "internalErrors"] {
            if std::thread::panicking() {
                eprintln!("the double's {complaints}: {}", state[complaints]);
            } else {
                assert_eq!(state[complaints], json!([]), "the double's {complaints}");
            }
        }
    }
}

#[test]
fn the_double_is_as_strict_as_it_says() {
    run(tool("moto-python").arg(repository("tests/aws_double/selftest.py")));
}
