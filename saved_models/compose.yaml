# docker compose -f saved_models/compose.yaml up cpu    (or: up gpu)
x-server: &server
  ports: ["8500:8500", "8501:8501"]
  environment: {TF_ENABLE_ONEDNN_OPTS: "1"}  # By itself it is off on many processors.
  volumes: [".:/models:ro"]

services:
  cpu:
    <<: *server
    image: tensorflow/serving:2.20.0
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=10
      - --enable_batching
      - --batching_parameters_file=/models/batching.cpu.config
  gpu:
    <<: *server
    profiles: [gpu]
    image: tensorflow/serving:2.20.0-gpu
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=10
      - --enable_batching
      - --batching_parameters_file=/models/batching.gpu.config
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
