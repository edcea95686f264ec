"""Just enough of a Kubernetes client: a kubeconfig with a token and a CA, on loopback."""

import base64
import http.client
import json
import ssl
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from account import Cluster

STRATEGIC_MERGE = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"


class KubeError(Exception):
    def __init__(self, status, text):
        super().__init__(f"HTTP {status}: {text}")
        self.status = status


class Kube:
    def __init__(self, kubeconfig):
        config = yaml.safe_load(Path(kubeconfig).read_text())

        def named(kind, name):
            return next(entry[kind] for entry in config[f"{kind}s"] if entry["name"] == name)

        context = named("context", config["current-context"])
        cluster = named("cluster", context["cluster"])
        self.endpoint = cluster["server"]
        self.address = urlsplit(self.endpoint)
        if self.address.hostname not in ("127.0.0.1", "::1", "localhost"):
            raise SystemExit(f"{kubeconfig}: {self.endpoint} is not on loopback")
        if "certificate-authority-data" in cluster:
            self.certificate = base64.b64decode(cluster["certificate-authority-data"]).decode()
        else:
            self.certificate = (Path(kubeconfig).parent / cluster["certificate-authority"]).read_text()
        self.tls = ssl.create_default_context(cadata=self.certificate)
        self.authorization = {"Authorization": f"Bearer {named('user', context['user'])['token']}"}
        self.local = threading.local()

    def cluster(self, name):
        """The control plane as EKS would describe it."""
        version = self.request("GET", "/version")
        ranges = self.request("GET", "/apis/networking.k8s.io/v1/servicecidrs")["items"]
        cidr = ranges[0]["spec"]["cidrs"][0] if ranges else Cluster.service_cidr
        return Cluster(name, self.endpoint, self.certificate, cidr, f"{version['major']}.{version['minor']}")

    def request(self, method, path, body=None, content_type="application/json"):
        if not hasattr(self.local, "connection"):
            self.local.connection = self._connect()
        connection = self.local.connection
        try:
            headers = self.authorization | {"Content-Type": content_type}
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        except (OSError, http.client.HTTPException):
            connection.close()
            raise
        if reply.status >= 300:
            raise KubeError(reply.status, text)
        return json.loads(text)

    def follow(self, path, seconds):
        """Every object in a listing, then each one that is added or changed in the next `seconds`."""
        listing = self.request("GET", path)
        yield from listing["items"]
        query = f"&watch=true&timeoutSeconds={seconds}&resourceVersion={listing['metadata']['resourceVersion']}"
        with closing(self._connect()) as connection:
            connection.request("GET", path + query, headers=self.authorization)
            for event in map(json.loads, connection.getresponse()):
                if event.get("type") in ("ADDED", "MODIFIED"):
                    yield event["object"]

    def _connect(self):
        return http.client.HTTPSConnection(self.address.hostname, self.address.port, context=self.tls, timeout=30)
