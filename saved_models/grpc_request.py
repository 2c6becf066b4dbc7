"""Sends photos over gRPC: python grpc_request.py localhost:8500 model PHOTO...

It needs the package tensorflow-serving-api.
"""

import sys
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

address, name, *photos = sys.argv[1:]
request = predict_pb2.PredictRequest(model_spec={"name": name})
contents = [Path(photo).read_bytes() for photo in photos]
request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto(contents))
with grpc.insecure_channel(address) as channel:
    response = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)
outputs = {key: tf.make_ndarray(value) for key, value in response.outputs.items()}
for row, photo in enumerate(photos):
    print(photo, {key: values[row].tolist() for key, values in outputs.items()})
