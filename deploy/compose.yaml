# Lazaret beside a RabbitMQ with a staged incident. The log has a link that signs you in.
name: lazaret

services:
  rabbitmq:
    image: rabbitmq:4.3-management
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: demo
      RABBITMQ_DEFAULT_PASS: demo
    ports: ["127.0.0.1:15672:15672"]
    volumes: ["broker:/var/lib/rabbitmq"]
    healthcheck:
      test: ["CMD", "bash", "-c", "</dev/tcp/127.0.0.1/5672 && </dev/tcp/127.0.0.1/15672"]
      interval: 2s
      retries: 90

  incident:
    build: ..
    # Status 3 says that an earlier start has staged it.
    entrypoint: ["sh", "-c", "lazaret demo --yes || [ $$? = 3 ]"]
    environment:
      LAZARET_BROKER: amqp://demo:demo@rabbitmq
    depends_on:
      rabbitmq: { condition: service_healthy }

  lazaret:
    build: ..
    environment:
      LAZARET_CONFIG: /etc/lazaret/lazaret.toml
    configs:
      - { source: lazaret, target: /etc/lazaret/lazaret.toml }
    ports: ["127.0.0.1:9672:9672"]
    volumes: ["vault:/var/lib/lazaret"]
    stop_grace_period: 60s
    depends_on:
      incident: { condition: service_completed_successfully }

configs:
  lazaret:
    content: |
      [brokers.demo]
      url = "amqp://demo:demo@rabbitmq/lazaret-demo"

      [console]
      public_url = "http://localhost:9672"

volumes:
  broker:
  vault:
