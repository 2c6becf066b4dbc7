# docker compose -f saved_models/compose.yaml up cpu    (or: up gpu)
# It retries a version for a day, so that it outlasts a slow upload, and loads others meanwhile.
x-server: &server
  # The server checks no caller. Put a proxy that does in front of 8501, and keep 8500 private.
  ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
  environment: {TF_ENABLE_ONEDNN_OPTS: "1"}  # By itself it is off on many processors.
  volumes: [".:/models:ro"]

services:
  cpu:
    <<: *server
    image: tensorflow/serving:2.20.0
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=10
      - --max_num_load_retries=1440
      - --num_load_threads=2
      - --enable_batching
      - --batching_parameters_file=/models/batching.cpu.config
  gpu:
    <<: *server
    profiles: [gpu]
    image: tensorflow/serving:2.20.0-gpu
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=10
      - --max_num_load_retries=1440
      - --num_load_threads=2
      - --enable_batching
      - --batching_parameters_file=/models/batching.gpu.config
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
