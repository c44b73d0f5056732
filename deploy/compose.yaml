# Two gateways behind nginx, with PostgreSQL and Redis. docs/running/production.md says what to fill in.
name: hotpool

x-gateway: &gateway
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  stop_grace_period: 150s  # longer than drain_notice and drain_timeout together
  env_file: .env
  environment:
    DATABASE_URL: postgresql://hotpool:${POSTGRES_PASSWORD:?put it in deploy/.env}@postgres/hotpool
    REDIS_URL: redis://redis:6379/0
  volumes:
    # The whole folder: an editor replaces a file, and a reload would go on reading the one that was mounted.
    - .:/etc/hotpool:ro
    - data:/var/lib/hotpool
  tmpfs: [/etc/hotpool/tls]  # hides nginx's key
  logging: {driver: local}  # which rotates; there is a line for each request
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  # Their addresses are fixed, because nginx looks a name up only when it starts.
  gateway-1:
    <<: *gateway
    networks: {default: {ipv4_address: 172.28.0.11}}
  gateway-2:
    <<: *gateway
    networks: {default: {ipv4_address: 172.28.0.12}}

  nginx:
    image: nginx:1.28
    restart: unless-stopped
    ports: ["443:443"]
    ulimits: {nofile: 65536}
    logging: {driver: local}
    volumes:
      - ./nginx-main.conf:/etc/nginx/nginx.conf:ro
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - ./tls:/etc/hotpool/tls:ro
    depends_on: [gateway-1, gateway-2]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: hotpool
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, hotpool]
      interval: 5s

  redis:
    image: redis:7.2
    restart: unless-stopped
    # It has no published port. In protected mode, it would refuse the gateways too.
    command: [redis-server, --protected-mode, "no", --save, "", --maxmemory, 2gb, --maxmemory-policy, noeviction]

volumes:
  data:
  database:

networks:
  default:
    ipam:
      config: [{subnet: 172.28.0.0/24, ip_range: 172.28.0.128/25}]
