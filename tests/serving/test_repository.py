"""What TF Serving reads and clients send, against Serving's own message definitions."""

import base64
import http.server
import json
import re
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

from ca_keras.serving import graphs, warmup
from tests import helpers

REPOSITORY = helpers.ROOT / "saved_models"
VERSION = helpers.ROOT / "tests" / "stored" / "v1" / "export" / "1"


@pytest.fixture(scope="module")
def served():
    return tf.saved_model.load(str(VERSION))


def answer(served, request):
    inputs = {key: tf.constant(tf.make_ndarray(value)) for key, value in request.inputs.items()}
    outputs = served.signatures[request.model_spec.signature_name or "serving_default"](**inputs)
    return {key: tf.make_tensor_proto(value) for key, value in outputs.items()}


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    runpy.run_path(str(REPOSITORY / name))


def test_warm_up_records_are_requests_that_succeed(served, tmp_path):
    (tmp_path / "assets.extra").mkdir()
    warmup.write(tmp_path, warmup.read(str(VERSION)))
    records = tf.data.TFRecordDataset(str(tmp_path / warmup.FILE)).as_numpy_iterator()
    requests = [prediction_log_pb2.PredictionLog.FromString(r).predict_log.request for r in records]
    assert {request.model_spec.signature_name for request in requests} == set(served.signatures)
    assert all(tf.make_ndarray(answer(served, request)["scores"]).any() for request in requests)
    classify = graphs.read(VERSION).meta_graphs[0].signature_def["classify"]
    assert classify.method_name == tf.saved_model.CLASSIFY_METHOD_NAME


def test_the_model_configuration_parses():
    text = (REPOSITORY / "models.config").read_text()
    (model,) = text_format.Parse(
        text, model_server_config_pb2.ModelServerConfig()
    ).model_config_list.config
    assert model.base_path == f"/models/{model.name}"


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_batching_splits_large_requests_and_can_queue_them(device):
    """Serving's Python package lacks this message, so these are its scheduler's rules."""
    lines = (REPOSITORY / f"batching.{device}.config").read_text().splitlines()
    field = re.compile(r"(\w+) \{ value: (\w+) \}")
    found = dict(field.fullmatch(line).groups() for line in lines if not line.startswith("#"))
    assert found["enable_large_batch_splitting"] == "true"
    request, batch = int(found["max_batch_size"]), int(found["max_execution_batch_size"])
    assert batch <= 64 < request <= batch * int(found["max_enqueued_batches"]) / 2


def test_the_grpc_example(served, photos, monkeypatch, capsys):
    class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            return predict_pb2.PredictResponse(outputs=answer(served, request))

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(StandIn(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        run_example(
            "grpc_request.py", monkeypatch, f"127.0.0.1:{port}", "model", photos / "c0/k0/0.png"
        )
    finally:
        server.stop(0)
    assert "'valid': True" in capsys.readouterr().out


def test_the_rest_example(served, photos, monkeypatch, capsys):
    class StandIn(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/models/model:predict"
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            rows = tf.constant([base64.b64decode(row["b64"]) for row in body["instances"]])
            valid = served.signatures["serving_default"](rows)["valid"].numpy().tolist()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": [{"valid": v} for v in valid]}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/models/model"
        run_example("rest_request.py", monkeypatch, url, photos / "c0/k0/0.png")
    assert "'valid': True" in capsys.readouterr().out
