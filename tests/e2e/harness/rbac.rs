//! Service accounts: their roles, and kubeconfigs that act as them.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use super::{Cluster, PATIENCE, documents, eventually, text};

pub(super) fn user_name(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

impl Cluster {
    /// Gives a service account a ClusterRole of these rules, a YAML list.
    pub fn grant(&self, namespace: &str, account: &str, role: &str, rules: &str) {
        let version = "rbac.authorization.k8s.io/v1";
        let objects = [
            json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": account, "namespace": namespace } }),
            json!({ "apiVersion": version, "kind": "ClusterRole", "metadata": { "name": role }, "rules": documents(rules)[0] }),
            json!({
                "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": { "name": role },
                "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role },
                "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": namespace }],
            }),
        ];
        self.authorize(&user_name(namespace, account), &objects);
    }

    /// Applies accounts, roles and bindings, and waits until the authorizer's cache has every role.
    pub(super) fn authorize(&self, user: &str, objects: &[Value]) {
        self.apply_all(objects.iter().cloned());
        for role in objects.iter().filter(|object| text(&object["kind"]).ends_with("Role")) {
            let rule = &role["rules"][0];
            let review = json!({ "spec": { "user": user, "resourceAttributes": {
                "namespace": role["metadata"]["namespace"], "group": rule["apiGroups"][0],
                "resource": rule["resources"][0], "name": rule["resourceNames"][0], "verb": rule["verbs"][0],
            } } });
            eventually("the role takes effect", PATIENCE, || {
                let answer = self.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
                answer.unwrap()["status"]["allowed"] == true
            });
        }
    }

    /// A new kubeconfig with a token of the service account.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = self.request("POST", &path, &json!({ "spec": { "expirationSeconds": 86_400 } })).unwrap();
        let mut config = documents(&fs::read_to_string(self.path("kubeconfig")).unwrap()).remove(0);
        config["users"][0]["user"] = json!({ "token": issued["status"]["token"] });
        self.write(&format!("{account}-{:08x}.kubeconfig", fastrand::u32(..)), config.to_string())
    }
}
