"""A stricter AWS on one loopback port, backed by moto. See README.md."""

import argparse
import json
import os
import signal
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import control
import wire
from account import Cluster
from double import Double
from faults import LostReply
from kube import Kube
from kubelet import Kubelets


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        double = self.server.double
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError("the client died in mid-request")
        service = wire.signed_service(self.headers)
        try:
            if self.path.startswith("/_double/"):
                status, text = control.serve(double, self.command, self.path, body)
                reply = status, {"Content-Type": "application/json"}, text
            else:
                call = wire.decode(service, self.command, self.path, self.headers, body)
                reply = wire.encode(call, double.serve(call))
        except LostReply:
            self.close_connection = True
            return
        except wire.AwsError as error:
            reply = wire.encode_error(service, error)
        except Exception as error:  # noqa: BLE001 - a bug in the double must show in its state, not pass for a fault
            double.internal_errors.append(traceback.format_exc())
            traceback.print_exc()
            reply = wire.encode_error(service, wire.AwsError("DoubleFailure", repr(error)))
        self.reply(*reply)

    do_GET = do_PUT = do_DELETE = do_POST

    def reply(self, status, headers, text):
        body = text.encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body), "x-amzn-RequestId": wire.REQUEST_ID}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, double):
        super().__init__(("127.0.0.1", 0), Handler)
        self.double = double

    def handle_error(self, request, client_address):
        # Tests kill the controller on purpose.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cluster", required=True, help="the name of the EKS cluster and of its queue")
    parser.add_argument("--kubeconfig", help="register instances as Nodes in this cluster")
    parser.add_argument("--seed", type=int, default=0, help="seeds random failures and the choice of overrides")
    args = parser.parse_args()
    # Nothing needs saving, and unwinding moto takes seconds.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    kube = Kube(args.kubeconfig) if args.kubeconfig else None
    double = Double(kube.cluster(args.cluster) if kube else Cluster(args.cluster), args.seed)
    server = Server(double)
    for task in [server.serve_forever, *(Kubelets(double, kube).tasks() if kube else [])]:
        threading.Thread(target=task, daemon=True).start()
    print(json.dumps({"endpoint": f"http://127.0.0.1:{server.server_port}"}), flush=True)
    sys.stdin.buffer.read()
    os._exit(0)


if __name__ == "__main__":
    main()
