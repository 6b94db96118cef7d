# docker compose -f deploy/compose.yaml up layad
# docker compose -f deploy/compose.yaml up layad-cuda

x-layad: &layad
  command: [serve, --repo, "${REPO:-convaiinnovations/laya}"]
  ports: ["127.0.0.1:8000:8000"]
  environment:
    LAYA_API_KEY: ${LAYA_API_KEY:?choose a key for the server}
    HF_TOKEN: ${HF_TOKEN:-}
  volumes: [data:/data]
  restart: unless-stopped
  stop_grace_period: 2m
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  layad:
    <<: *layad
    build: ..

  layad-cuda:
    <<: *layad
    profiles: [cuda]
    build:
      context: ..
      dockerfile: Dockerfile.cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

volumes:
  data:
