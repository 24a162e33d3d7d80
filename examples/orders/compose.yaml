name: orders

x-app: &app
  image: ${COMPOSE_PROJECT_NAME}-app
  environment:
    DATABASE_URL: postgres://shop:demo-database@db/shop
    REDIS_URL: redis://queue
    PAYMENT_URL: https://payments:8443
    PAYMENT_KEY: ${PAYMENT_KEY:-demo-payment-key}
    SSL_CERT_FILE: provider.crt

services:
  front:
    image: nginx
    volumes: ["./nginx.compose.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["127.0.0.1:8600:80"]
    depends_on: [api]
  api:
    <<: *app
    build: .
    command: uvicorn api:app --host 0.0.0.0
    ports: ["127.0.0.1:8601:8000"]
  worker:
    <<: *app
    command: celery -A worker worker --concurrency 1
  db:
    image: postgres:15
    environment: { POSTGRES_USER: shop, POSTGRES_PASSWORD: demo-database }
    volumes: ["./schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro"]
    ports: ["127.0.0.1:8632:5432"]
  queue:
    image: redis:7.0
    ports: ["127.0.0.1:8679:6379"]
  payments:
    image: ${COMPOSE_PROJECT_NAME}-app
    command: uvicorn provider:app --host 0.0.0.0 --port 8443 --ssl-certfile provider.crt --ssl-keyfile provider.key
    ports: ["127.0.0.1:8643:8443"]
